"""Stable-Baselines3's TD3 on our simulator, with the settings of `td3.yaml`."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from lit_tennis.core.seeds import Stream, derive_seeds
from lit_tennis.envs import TennisEnv
from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.policy.policy import filled
from lit_tennis.runs.building import Fit


class Sides(VecEnv):
    """Each side of each court as one environment, with the preset's inputs and rewards."""

    def __init__(self, preset: Fit, seed: int) -> None:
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


def sb3(preset: Fit, seed: int) -> tuple[TD3, Sides]:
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


def sb3_until_solved(preset: Fit, seed: int, max_frames: int) -> Scoreboard:
    class UntilSolved(BaseCallback):
        def _on_step(self) -> bool:
            return env.board.solved is None

    agent, env = sb3(preset, seed)
    agent.learn(2 * max_frames, UntilSolved())
    return env.board
