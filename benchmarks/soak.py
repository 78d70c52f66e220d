"""Stop runs at random moments, resume them, and compare with an unbroken run: `python -m benchmarks.soak [STOPS]`."""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.commands.stops import outcome, random_stop
from tests.helpers import assert_identical

STOPS_IN_A_RUN = 5

if __name__ == "__main__":
    wanted, rng, made, runs, kinds = int(sys.argv[1]) if sys.argv[1:] else 100, random.Random(0), 0, 0, Counter()
    with tempfile.TemporaryDirectory() as folder:
        unbroken, _ = outcome(Path(folder, "unbroken"), [])
        while made < wanted:
            stops = [random_stop(rng) for _ in range(STOPS_IN_A_RUN)]
            battered, count = outcome(Path(folder, str(runs)), stops)
            assert_identical(battered, unbroken, str(stops))
            made, runs = made + count, runs + 1
            kinds.update(word for stop in stops for word in stop[:2])
    print(f"{made} stops in {runs} runs, and each run ended identical to an unbroken one. Planned: {dict(kinds)}")
