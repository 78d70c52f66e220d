"""Samples a second on N devices: `python -m benchmarks.devices N`. Further options go to `fit`."""

import os
import sys

from benchmarks.common import updates_per_second

BATCH = 1024

if __name__ == "__main__":
    devices = int(sys.argv[1])
    options = ["--model.network.hidden=[256,256]", f"--data.batch_size={BATCH}", f"--trainer.devices={devices}"]
    frames = f"--run.max_frames={devices * 5376}"  # 512 updates on each
    rate = updates_per_second("--config=d4pg", *options, frames, *sys.argv[2:])
    if os.environ.get("LOCAL_RANK", "0") == "0":
        print(f"{devices} devices: {rate * BATCH * devices:,.0f} samples/s")
