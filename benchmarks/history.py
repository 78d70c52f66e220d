"""Pendulum with its velocity hidden, with and without a history: `python -m benchmarks.history [HISTORY ...]`."""

import sys

import gymnasium
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

import lit_tennis
from benchmarks.common import SEEDS, spread
from lit_tennis.runs.store import Store


def blind_pendulum() -> gymnasium.Env:
    return TransformObservation(gymnasium.make("Pendulum-v1"), lambda seen: seen[:2], Box(-1, 1, (2,)))


def fresh_score(history: int, seed: int) -> float:
    run = {"final_episodes": 100, "name": f"history_{history}-{seed}"}
    lit_tennis.train(blind_pendulum, max_frames=20_000, seed=seed, data={"history": history}, run=run)
    return Store().find(run["name"]).data.metrics["eval/fresh_score"]


if __name__ == "__main__":
    for history in map(int, sys.argv[1:] or (3, 1)):
        print(f"history {history}: {spread([fresh_score(history, seed) for seed in SEEDS])}", flush=True)
