"""The simulator of Udacity's Tennis build, and everything else that knows the game. Nothing here imports torch."""

from lit_tennis.tennis.courts import Courts, Step

__all__ = ["Courts", "Step"]
