"""The race: TD3 on Pendulum, against Stable-Baselines3, SBX and RLtools. Run it on an idle machine.

Each has one environment and one thread, and makes one update of 256 rows for each step. Each runs in a process of its
own, on one core. A wrapper on the environment keeps the clock, from step 1,024 on, so compiling is left out.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium

WARM_UP, START, BATCH, ROUND, SECONDS = 512, 1024, 256, 16, 4
STEPS = 100_000  # never reached
HEADERS = Path(__file__).parents[1] / "lit_tennis/core/compiling/native"
PEAK = """
#include <cstdio>
#include <ctime>
#include "products.h"
volatile float half = 0.5f, sink;
int main() {
  products::Vector sums[12], factor = products::Vector{} + half;
  for (auto& sum : sums) sum = factor + half;
  const long turns = 20000000, start = clock();
  for (long turn = 0; turn < turns; turn++)
#pragma GCC unroll 12
    for (auto& sum : sums) sum = sum * factor + factor;
  printf("%f", 24. * products::LANES * turns / 1e9 * CLOCKS_PER_SEC / (clock() - start));
  for (auto& sum : sums) sink = sum[0];
}
"""


class Clock(gymnasium.Wrapper):
    """Prints the steps a second and ends the process, once it has timed whole rounds for long enough."""

    steps = 0

    def step(self, action: Any) -> Any:
        self.steps += 1
        if self.steps == START + 1:
            self.start = time.perf_counter()
        elif self.steps > START and self.steps % ROUND == 1 and time.perf_counter() - self.start > SECONDS:
            print("\n", (self.steps - START - 1) / (time.perf_counter() - self.start), flush=True)
            os._exit(0)
        return super().step(action)


def timed_pendulum() -> gymnasium.Env:
    return Clock(gymnasium.make("Pendulum-v1"))


def lit_tennis(width: int) -> None:
    from lit_tennis import fit

    gymnasium.register("TimedPendulum-v0", timed_pendulum, disable_env_checker=True, order_enforce=False)
    model = ["algorithm=TD3", f"network.hidden=[{width},{width}]", "compile=true"]
    model += ["network.layer_norm=false", "network.activation=relu", "normalise=null", "scale_rewards=false"]
    model += ["weight_decay=0", "lr_half_life=null", "tau=0.02", "critic_lr=1e-3"]  # plain TD3, as the others have it
    model += ["climb_all_critics=false", "precondition=false", "action_penalty=1e-4"]
    model += ["actor_lr=1e-3", "algorithm.target_noise=0.1"]
    data = ["task=Gymnasium", "task.id=TimedPendulum-v0", "n_step=1", f"random_frames={WARM_UP}", "updates_per_frame=1"]
    data += [f"steps_per_round={ROUND}", f"batch_size={BATCH}", "random_hold=1", "recency=0", "noise.scale=0.15"]
    others = [
        f"--run.max_frames={STEPS}",
        "--run.eval_every=null",
        "--run.experiment=race",
        "--trainer.accelerator=cpu",
    ]
    fit.main([*(f"--model.{each}" for each in model), *(f"--data.{each}" for each in data), *others])


def _with_sb3s_interface(td3: Any, width: int) -> None:
    options = {"learning_starts": WARM_UP, "batch_size": BATCH, "train_freq": ROUND, "gradient_steps": ROUND}
    td3("MlpPolicy", timed_pendulum(), policy_kwargs={"net_arch": [width, width]}, device="cpu", **options).learn(STEPS)


def stable_baselines3(width: int) -> None:
    _with_sb3s_interface(importlib.import_module("stable_baselines3").TD3, width)


def sbx(width: int) -> None:
    _with_sb3s_interface(importlib.import_module("sbx").TD3, width)


def rltools(width: int) -> None:
    sizes = {
        f"{network}_{key}": value
        for network in ("ACTOR", "CRITIC")
        for key, value in (("HIDDEN_DIM", width), ("BATCH_SIZE", BATCH))
    }
    td3 = importlib.import_module("rltools").TD3(
        lambda: gymnasium.wrappers.RescaleAction(timed_pendulum(), -1, 1),
        interface_name=f"race{width}", enable_evaluation=False, STEP_LIMIT=STEPS, N_WARMUP_STEPS=WARM_UP, **sizes,
    )  # fmt: skip
    state = td3.State(0)
    while not state.step():
        pass


TRAINERS = {"lit-tennis": lit_tennis, "Stable-Baselines3": stable_baselines3, "SBX": sbx, "RLtools": rltools}


def steps_per_second(name: str, width: int) -> float:
    command = [sys.executable, "-m", "benchmarks.race", "--one", name, "--widths", str(width)]
    one_thread = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    return float(subprocess.check_output(command, env=os.environ | one_thread, stderr=subprocess.DEVNULL).split()[-1])


def peak_gflops() -> float:
    """Of one core, on independent multiply-adds that never leave its registers."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "peak")
        subprocess.run(
            ["g++", "-O2", "-march=native", f"-I{HEADERS}", "-o", program, "-x", "c++", "-"],
            input=PEAK.encode(),
            check=True,
        )
        return max(float(subprocess.check_output(program)) for _ in range(5))


def gflop_of_a_step(width: int) -> float:
    """In the products of the hidden layers: nine for the critics' update, and five for every other step's actor."""
    return 11.5 * 2 * BATCH * width**2 / 1e9


def draw(rates: dict[str, dict[int, list[float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    widths = list(rates["lit-tennis"])
    figure = Figure(figsize=(9, 2.4), layout="constrained")
    for axes, width in zip(figure.subplots(1, len(widths), sharey=True, squeeze=False)[0], widths, strict=True):
        medians = [statistics.median(rates[name][width]) for name in rates]
        axes.bar_label(axes.barh(list(rates), medians, color=["C0"] + ["silver"] * 3), fmt="{:,.0f}", padding=3)
        axes.set(
            title=f"Width {width}", xlabel="steps a second", xlim=(0, 1.2 * max(medians)), ylim=(len(rates) - 0.4, -0.6)
        )
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128, 256])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    parser.add_argument("--one", choices=TRAINERS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # JAX has no setting for one thread
        TRAINERS[args.one](args.widths[0])
        sys.exit("it ended before it was timed")

    rates: dict[str, dict[int, list[float]]] = {}
    for name, trainer in TRAINERS.items():
        if importlib.util.find_spec(trainer.__name__):
            rates[name] = {width: [] for width in args.widths}
        else:
            print(f"{name} is not installed, so it is skipped.")
    for width in args.widths:
        for name in list(rates) * args.turns:
            rates[name][width].append(round(steps_per_second(name, width)))
        print(f"Width {width}: {json.dumps({name: rates[name][width] for name in rates})}", flush=True)
        share = statistics.median(rates["lit-tennis"][width]) * gflop_of_a_step(width) / (peak := peak_gflops())
        print(f"lit-tennis reaches {share:.0%} of the core's peak, which is {peak:.0f} GFLOP/s.", flush=True)
    if args.plot:
        draw(rates, args.plot)
