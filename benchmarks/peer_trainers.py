"""Stable-Baselines3's TD3 and a TorchRL `TD3Loss` loop, on our simulator, with the settings of `td3.yaml`."""

import time
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.td3.policies import TD3Policy
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.data import Bounded, LazyTensorStorage, TensorDictReplayBuffer
from torchrl.modules import MLP, TanhModule, ValueOperator
from torchrl.objectives import SoftUpdate, TD3Loss

from lit_tennis.cli.parser import FitCLI
from lit_tennis.core.seeds import Stream, derive_seeds
from lit_tennis.envs import TennisEnv
from lit_tennis.experience.scoreboard import Scoreboard
from lit_tennis.policy.policy import filled


class Sides(VecEnv):
    """Each side of each court as one environment, with the preset's inputs and rewards."""

    def __init__(self, preset: FitCLI, seed: int) -> None:
        self.board, self.data = Scoreboard(), preset.datamodule
        self.env = TennisEnv(derive_seeds(seed, Stream.TRAINING, 0, 0, count=self.data.task.courts))
        self.mean, self.scale = torch.tensor([preset.model.normalise.mean, preset.model.normalise.scale]).tile(3)
        self.features = preset.model.network.features(self.env.spaces)
        super().__init__(2 * self.env.courts, Box(-np.inf, np.inf, (24,)), Box(-1, 1, (2,)))

    def reset(self) -> np.ndarray:
        return self._seen(self.env.begin())

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions.reshape(-1, 2, 2)

    def step_wait(self) -> tuple[Any, ...]:
        played = self.env.play(self.actions)
        outcome, done = played.outcome, played.done.repeat(2)
        scores = np.where(played.done, played.score, np.nan)[:, None]
        self.board.record(scores, np.zeros(scores.shape, bool), solved_score=self.env.solved_score, updates=0)
        infos, last = [{} for _ in done], self._seen(outcome.observation)
        for side in np.flatnonzero(done):
            infos[side] = {"terminal_observation": last[side], "TimeLimit.truncated": outcome.truncated[side // 2]}
        reward = self.data.reward(reward=outcome.reward, next_observation=outcome.observation).ravel()
        return self._seen(self.env.carry_on(played)), reward, done, infos

    def _seen(self, observation: np.ndarray) -> np.ndarray:
        stacks = filled(torch.from_numpy(observation.reshape(-1, 24)), frame_size=8)
        return self.features((stacks - self.mean) / self.scale).numpy()

    def get_attr(self, *_: Any) -> list[None]:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


class LayerNormPolicy(TD3Policy):
    """SB3's TD3 has no setting for layer norm."""

    def make_actor(self, *arguments: Any, **options: Any) -> Any:
        actor = super().make_actor(*arguments, **options)
        _add_layer_norm(actor.mu)
        return actor

    def make_critic(self, *arguments: Any, **options: Any) -> Any:
        critic = super().make_critic(*arguments, **options)
        for network in critic.q_networks:
            _add_layer_norm(network)
        return critic


def _add_layer_norm(layers: nn.Sequential) -> None:
    for index in reversed([index for index, layer in enumerate(layers) if isinstance(layer, nn.ReLU)]):
        layers.insert(index, nn.LayerNorm(layers[index - 1].out_features))


def sb3(preset: FitCLI, seed: int) -> tuple[TD3, Sides]:
    model, data, env = preset.model, preset.datamodule, Sides(preset, seed)
    widths = {"pi": list(model.network.actor_hidden or model.network.hidden), "qf": list(model.network.hidden)}
    decay = {"optimizer_class": torch.optim.AdamW, "optimizer_kwargs": {"weight_decay": model.weight_decay}}
    agent = TD3(
        LayerNormPolicy if model.network.layer_norm else TD3Policy,
        env,
        learning_rate=lambda _: model.critic_lr / (1 + updates() / (model.lr_half_life or np.inf)),
        buffer_size=data.buffer_size,
        learning_starts=2 * data.random_frames,
        batch_size=data.batch_size,
        tau=model.tau,
        gamma=data.gamma,
        n_steps=data.n_step,
        train_freq=data.steps_per_round,
        gradient_steps=round(data.steps_per_round * data.task.courts * data.updates_per_frame),
        action_noise=NormalActionNoise(np.zeros(2), np.ones(2) * data.noise.scale),
        policy_delay=model.policy_delay,
        target_policy_noise=model.algorithm.target_noise,
        target_noise_clip=model.algorithm.target_noise_clip,
        policy_kwargs={"net_arch": widths, **decay},
        seed=seed,
        device="cpu",
        _init_setup_model=False,
    )

    def updates() -> int:
        return agent._n_updates

    agent._setup_model()
    return agent, env


def sb3_until_solved(preset: FitCLI, seed: int, max_frames: int) -> Scoreboard:
    class UntilSolved(BaseCallback):
        def _on_step(self) -> bool:
            return env.board.solved is None

    agent, env = sb3(preset, seed)
    agent.learn(2 * max_frames, UntilSolved())
    return env.board


def sb3_updates_per_second(preset: FitCLI, updates: int) -> float:
    agent, _ = sb3(preset, seed=0)
    agent.learn(2 * preset.datamodule.random_frames)
    agent.train(50, agent.batch_size)
    start = time.perf_counter()
    agent.train(updates, agent.batch_size)
    return updates / (time.perf_counter() - start)


def torchrl_updates_per_second(preset: FitCLI, updates: int) -> float:
    """The parts and the loop of TorchRL's own TD3 example."""
    model, data, bounds = preset.model, preset.datamodule, Bounded(-1, 1, (2,))
    layers = {"num_cells": list(model.network.hidden), "activation_class": nn.ReLU}
    actor = TensorDictSequential(
        TensorDictModule(MLP(24, 2, **layers), ["observation"], ["param"]),
        TanhModule(["param"], ["action"], spec=bounds),
    )
    loss = TD3Loss(actor, ValueOperator(MLP(26, 1, **layers), ["action", "observation"]), action_spec=bounds)
    loss.make_value_estimator(gamma=data.gamma)
    targets = SoftUpdate(loss, tau=model.tau)
    actor_adam, critic_adam = (
        torch.optim.Adam(list(parameters.flatten_keys().values()), model.critic_lr)
        for parameters in (loss.actor_network_params, loss.qvalue_network_params)
    )

    steps, buffer = (
        TennisEnv(range(16)).rollout(256, break_when_any_done=False),
        TensorDictReplayBuffer(storage=LazyTensorStorage(data.buffer_size), batch_size=data.batch_size),
    )
    keys = ["observation", "action", *(("next", key) for key in ("observation", "reward"))]
    rows = TensorDict({key: steps[key][:, :, 0].flatten(0, 1) for key in keys}, 16 * 256)
    rows["next", "done"] = rows["next", "terminated"] = steps["next", "terminated"].flatten(0, 1)
    buffer.extend(rows)

    for update in range(-50, updates):
        if update == 0:
            start = time.perf_counter()
        batch = buffer.sample()
        loss.value_loss(batch)[0].backward()
        critic_adam.step()
        critic_adam.zero_grad()
        if update % model.policy_delay == 0:
            loss.actor_loss(batch)[0].backward()
            actor_adam.step()
            actor_adam.zero_grad()
            targets.step()
    return updates / (time.perf_counter() - start)
