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
    return gymnasium.make("highway_env:parking-v0")
