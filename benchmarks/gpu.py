"""Eager and captured updates a second on one GPU."""

import torch

from benchmarks.common import updates_per_second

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
        eager, captured = (
            updates_per_second(*options, "--trainer.accelerator=cuda", f"--model.cuda_graphs={graphs}", updates=3000)
            for graphs in ("false", "true")
        )
        print(f"{config}, {batch}, {precision}: eager {eager:.0f}, captured {captured:.0f} ({captured / eager:.1f}x)")
