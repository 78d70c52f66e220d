"""Collecting, exploring, evaluating and self-play."""
