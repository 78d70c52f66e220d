"""From which width bf16 pays on the CPU: eager D4PG updates a second, at batch 256."""

import statistics

from benchmarks.common import updates_per_second

if __name__ == "__main__":
    for width in (64, 128, 256, 512):
        options = ["--config=d4pg", f"--model.network.hidden=[{width},{width}]", "--model.compile=false"]
        pairs = [
            [updates_per_second(*options, f"--trainer.precision={p}", updates=100) for p in ("32-true", "bf16-mixed")]
            for _ in range(3)
        ]
        fp32, bf16 = map(statistics.median, zip(*pairs, strict=True))
        print(f"width {width}: fp32 {fp32:.0f}, bf16 {bf16:.0f} updates/s ({bf16 / fp32:.2f}x)", flush=True)
