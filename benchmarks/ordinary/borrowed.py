"""Three tasks from other packages: gym-electric-motor, or-gym-inventory and highway-env."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit, TransformAction


def motor() -> gymnasium.Env:
    """Control the current of a DC motor, which trips if the current passes its limit."""
    import gym_electric_motor

    return TimeLimit(gym_electric_motor.make("Cont-CC-PermExDc-v0", visualization=()), 200)


def whole_inventory() -> gymnasium.Env:
    """Order stock along a supply chain, in whole units."""
    from or_gym_inventory.inventory_management import InvManagementBacklogEnv

    return InvManagementBacklogEnv()


def inventory() -> gymnasium.Env:
    """This is the same with continuous orders, which are rounded."""
    env = whole_inventory()
    orders = Box(np.float32(env.action_space.low), np.float32(env.action_space.high))
    return TransformAction(env, lambda action: action.round().astype(np.int64), orders)


def parking() -> gymnasium.Env:
    """Park a car. Its own `observe` spends 13 ms of each step in pandas, so this gives the same numbers without."""
    from highway_env.envs.common.observation import KinematicsGoalObservation

    def observe(self: KinematicsGoalObservation) -> dict[str, np.ndarray]:
        car = self.observer_vehicle
        own, goal = (
            np.array([each.to_dict()[name] for name in self.features]) / self.scales for each in (car, car.goal)
        )
        return {"observation": own, "achieved_goal": own.copy(), "desired_goal": goal}

    env = gymnasium.make("highway_env:parking-v0")
    KinematicsGoalObservation.observe = observe
    return env
