"""The defaults on tasks with discrete actions, beside Stable-Baselines3's DQN with its zoo's settings.

Each run goes into the MLflow experiment `discrete`, and one that is there already is not made again. It needs the extra
`box2d`, and mpe2. `--peer` also needs stable-baselines3.
"""

import argparse
import statistics
import time

import gymnasium

from benchmarks.common import SECONDS, SEEDS, fit_once, runs_named, spread
from lit_tennis.runs.store import Store

SPEAKER = "mpe2.simple_speaker_listener_v4:parallel_env"
FRAMES = {"CartPole-v1": 15_000, "Acrobot-v1": 50_000, "LunarLander-v3": 100_000, "MountainCar-v0": 100_000}
FRAMES |= {"Taxi-v4": 100_000, SPEAKER: 300_000}
# These are from hyperparams/dqn.yml in DLR-RM/rl-baselines3-zoo, with the number of steps that it trains for.
COMMON = {"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0, "train_freq": 4}
COMMON |= {
    "target_update_interval": 250,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
}
CART_POLE = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "train_freq": 256,
}
CART_POLE |= {
    "target_update_interval": 10,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
}
ZOO = {"CartPole-v1": (50_000, CART_POLE), "Acrobot-v1": (100_000, COMMON), "LunarLander-v3": (100_000, COMMON)}


def ours(store: Store, task: str, seeds: list[int]) -> None:
    group, preset = task.partition(":")[0], "mad4pg" if task == SPEAKER else "d4pg_auto"
    for seed in seeds:
        options = f"--config={preset}", f"--task={task}", f"--run.max_frames={FRAMES[task]}", "--run.final_episodes=100"
        fit_once(store, "discrete", group, seed, *options)
    runs = [run.data.metrics for run in runs_named(store, group)]
    scores, seconds = ([run[key] for run in runs] for key in ("eval/fresh_score", SECONDS))
    print(
        f"| {group} | {FRAMES[task]:,} | {len(runs)} | {spread(scores, '.4g')} | {statistics.median(seconds):.0f} |",
        flush=True,
    )


def peer(task: str, seeds: list[int]) -> None:
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    torch.set_num_threads(1)
    (frames, settings), scores, start = ZOO[task], [], time.process_time()
    for seed in seeds:
        model = DQN("MlpPolicy", task, seed=seed, policy_kwargs={"net_arch": [256, 256]}, **settings).learn(frames)
        scores.append(evaluate_policy(model, Monitor(gymnasium.make(task)), 100)[0])
    seconds = (time.process_time() - start) / len(seeds)
    print(f"| DQN on {task} | {frames:,} | {len(seeds)} | {spread(scores, '.4g')} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tasks", nargs="+", choices=FRAMES, default=list(FRAMES))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS[:3])
    parser.add_argument("--peer", action="store_true", help="run DQN in place of ours, where its zoo has settings")
    args = parser.parse_args()

    print("| Task | Frames | Runs | Fresh score | CPU seconds |")
    for name in args.tasks:
        if not args.peer:
            ours(Store(create=True), name, args.seeds)
        elif name in ZOO:
            peer(name, args.seeds)
