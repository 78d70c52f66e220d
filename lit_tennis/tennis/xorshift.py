"""Unity's random generator, Marsaglia's xorshift128, on four 32-bit words."""

import numpy as np
from numba import njit

WORD = 2**32 - 1
MANTISSA = 2**23 - 1


def seed_words(seed: int) -> list[int]:
    words = [seed & WORD]
    for _ in range(3):
        words.append((1812433253 * words[-1] + 1) & WORD)
    return words


@njit
def next_word(words: np.ndarray) -> int:
    mixed = (words[0] ^ (words[0] << 11)) & WORD
    words[0], words[1], words[2] = words[1], words[2], words[3]
    words[3] ^= (words[3] >> 19) ^ mixed ^ (mixed >> 8)
    return words[3]


@njit
def uniform(words: np.ndarray, start: float, end: float) -> float:
    return start + (end - start) * (next_word(words) & MANTISSA) / MANTISSA


@njit
def start_distance(words: np.ndarray) -> float:
    """Return how far from the net a ball or a racket starts: uniform on [6, 8]."""
    return uniform(words, 8, 6)
