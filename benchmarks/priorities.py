"""The cost of one prioritised sample of 256 rows and its priority update, as the buffer grows."""

import statistics
import time

import torch
from lit_tennis.experience.nstep import Rows

from lit_tennis.experience import Priorities
from lit_tennis.experience.replay import Replay


def milliseconds(rows: int) -> float:
    replay, times = Replay(rows, Priorities(), torch.device("cpu")), []
    chunk = Rows(*(torch.rand(10_000, *size).numpy() for size in ([24], [2], [], [], [24])))
    while len(replay) < rows:
        replay.add(chunk)
    for update, priority in enumerate(torch.rand(1000, 256)):
        start = time.perf_counter()
        replay.update_priorities(replay.sample(1, 256, seed=0, updates=update)["index"], priority)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for size in (100_000, 1_000_000):
        print(f"{size:>9,} rows: {milliseconds(size):.2f} ms")
