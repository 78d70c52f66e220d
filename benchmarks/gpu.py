"""Eager, captured and compiled updates a second on one GPU."""

import torch

from benchmarks.common import updates_per_second

WAYS = [
    ("eager", "false", "false"),
    ("captured", "true", "false"),
    ("compiled", "false", "true"),
    ("both", "true", "true"),
]

if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("Skipped: there is no CUDA device.")
        raise SystemExit
    print(torch.cuda.get_device_name())
    for config, batch, precision in (
        ("td3", 256, "32-true"),
        ("d4pg_gpu", 8192, "32-true"),
        ("d4pg_gpu", 8192, "bf16-mixed"),
    ):
        options = [f"--config={config}", f"--data.batch_size={batch}", f"--trainer.precision={precision}"]
        options.append("--trainer.accelerator=cuda")
        rates = {
            name: updates_per_second(
                *options, f"--model.cuda_graphs={graphs}", f"--model.compile={compiled}", updates=3000
            )
            for name, graphs, compiled in WAYS
        }
        print(f"{config}, {batch}, {precision}: " + ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items()))
