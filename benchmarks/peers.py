"""Us, Stable-Baselines3 and TorchRL, in turn, on one simulator. Run it on an idle machine."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict

import torch

from benchmarks import peer_trainers
from benchmarks.common import QUIET, SEEDS, spread, to_solve, updates_per_second
from lit_tennis.cli.parser import FitCLI
from lit_tennis.policy.linear import ONEDNN_IS_FASTER, WIDE, _product
from lit_tennis.runs.store import Store

BATCH = 256
THREADS = sorted({1, min(os.cpu_count() or 1, 2), min(os.cpu_count() or 1, 4)})


def products_per_second(width: int) -> float:
    """How many TD3 updates a second the matrix products alone would allow, each through the routine that we use."""

    def seconds(rows: int, inner: int, columns: int, weights: int) -> float:
        left, right = torch.randn(rows, inner), torch.randn(columns, inner)
        product = _product if ONEDNN_IS_FASTER and weights >= WIDE else torch.nn.functional.linear
        product(left, right)
        start = time.perf_counter()
        for _ in range(100):
            product(left, right)
        return (time.perf_counter() - start) / 100

    def passes(inputs: int, outputs: int) -> tuple[float, float, float, float]:
        """Forwards; backwards to the weights; through the later layers; and through the first."""
        layers = [(inputs, width), (width, width), (width, outputs)]
        backwards = [seconds(BATCH, o, i, i * o) for i, o in layers]
        forwards = sum(seconds(BATCH, i, o, i * o) for i, o in layers)
        return forwards, sum(seconds(o, BATCH, i, i * o) for i, o in layers), sum(backwards[1:]), backwards[0]

    torch.set_num_threads(1)
    actor, critic = passes(24, 2), passes(26, 1)
    critics_step = actor[0] + 2 * critic[0] + 2 * sum(critic[:3])
    actor_step = sum(actor[:3]) + critic[0] + critic[2] + critic[3]
    return 1 / (critics_step + actor_step / 2)


def compare_updates(width: int, repeats: int) -> None:
    options = ["--config=td3", f"--model.network.hidden=[{width},{width}]", "--model.network.layer_norm=false"]
    options += ["--data.n_step=1", f"--data.batch_size={BATCH}", "--data.buffer_size=1e5"]
    options += ["--model.network.change_gains=null"]
    preset, rates = FitCLI(options), defaultdict(list)
    for _ in range(repeats):
        for threads in THREADS:
            rates["lit-tennis", threads].append(updates_per_second(*options, f"--run.threads={threads}", updates=300))
            rates["SB3", threads].append(peer_trainers.sb3_updates_per_second(preset, 150))
            rates["TorchRL", threads].append(peer_trainers.torchrl_updates_per_second(preset, 100))
        rates["products alone", 1].append(products_per_second(width))
    for (name, threads), values in rates.items():
        ratio = statistics.median(rates["lit-tennis", threads]) / statistics.median(values)
        print(f"width {width}, {threads} threads, {name}: {spread(values)} updates/s; ours is {ratio:.2f}x", flush=True)


def compare_solving(sb3_threads: int) -> None:
    seconds, preset = defaultdict(list), FitCLI(["--config=td3"])
    torch.set_num_threads(sb3_threads)
    with tempfile.TemporaryDirectory() as folder:
        store = Store(f"sqlite:///{folder}/mlflow.db", create=True)
        for seed in SEEDS:
            options = ["--config=d4pg", f"--seed_everything={seed}", "--run.stop_when_solved=true", *QUIET]
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", "lit_tennis.fit", *options], env=store.environment(), check=True)
            seconds["lit-tennis, whole process"].append(time.perf_counter() - start)
            seconds["lit-tennis"].append(store.find("latest").data.metrics.get("solved/seconds", float("inf")))
            board = peer_trainers.sb3_until_solved(preset, seed, max_frames=400_000)
            seconds["SB3"].append(to_solve(board, "seconds"))
            print(f"SB3, seed {seed}: {board.solved}", flush=True)
    for name, values in seconds.items():
        print(f"{name}: {spread(values, '.1f')} s to solve")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["updates", "solving"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--sb3-threads", type=int, default=1, help="for solving")
    args = parser.parse_args()
    if args.only != "solving":
        for width in (128, 256):
            compare_updates(width, args.repeats)
    if args.only != "updates":
        compare_solving(args.sb3_threads)
