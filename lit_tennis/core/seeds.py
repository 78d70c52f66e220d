"""One run's seed, split into independent streams."""

from enum import IntEnum
from functools import cache

import numpy as np

BAND = 2**28


class Stream(IntEnum):
    """Each stream draws from its own band of integers, so no evaluation can meet a seed that training used."""

    TRAINING = 0
    SELECTION = 1  # the evaluations during a run, and the comparison that picks the policy to deliver
    EVALUATION = 2  # the evaluate command's
    EXPLORATION = 3
    REPLAY = 4
    TARGET_NOISE = 5
    FINAL = 6  # the evaluation of the delivered policy
    RECORDING = 7


def derive_seeds(seed: int, stream: Stream, *owner: int, count: int) -> list[int]:
    """Return distinct seeds that fit Unity's int32. `owner` tells ranks and workers apart."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *owner)))
    return (stream * BAND + rng.choice(BAND, count, replace=False)).tolist()


@cache
def one_seed(seed: int, stream: Stream, *owner: int) -> int:
    return derive_seeds(seed, stream, *owner, count=1)[0]
