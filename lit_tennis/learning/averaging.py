"""Between rounds the actor holds the mean of its recent weights, so that is what plays, is judged and is exported."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from lit_tennis.learning.weights import FlatWeights


class Averaging:
    """It keeps how far the newest weights lead their mean. So a callback's change to a weight moves both."""

    def __init__(self) -> None:
        self.lead: Tensor | None = None

    @contextmanager
    def newest(self, weights: FlatWeights, *, new_updates: int, window: float) -> Iterator[None]:
        """For a round's updates, which go on from the newest weights. The mean is over about `window` updates."""
        if self.lead is None and not window:
            yield
            return
        mean = weights.values.clone()
        if self.lead is not None:
            leads, self.lead = weights.trainable_parts(self.lead.to(mean.device)), None
            for values, lead in zip(weights.trainable_parts(weights.values), leads, strict=True):
                values += lead
        yield
        if window:
            self.lead = (weights.values - mean) * math.exp(-new_updates / window)
            weights.values -= self.lead
