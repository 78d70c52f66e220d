"""A search over settings with Optuna. It keeps no state: the finished trials are all that it needs."""

from collections.abc import Container, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from lit_tennis.core.errors import UserError

Choice = dict[str, Any]
"""A value for each searched setting, under its dotted name."""


class Search:
    """`space` gives each setting a list of options, or `low`, `high` and perhaps `log` or `step`."""

    def __init__(self, space: dict[str, Any], whole: Container[str]) -> None:
        """`whole` names the settings that take whole numbers."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space = space
        self.distributions = {key: _distribution(key, values, key in whole) for key, values in space.items()}

    def suggest(self, earlier: Sequence[Choice], costs: dict[int, float]) -> Choice | None:
        """Return a choice that is not among the earlier ones, if there is one. Of their costs, lower is better."""
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=len(earlier)))
        for trial, cost in costs.items():
            params = {key: self.space[key].index(v) if self._is_listed(key) else v for key, v in earlier[trial].items()}
            study.add_trial(optuna.create_trial(params=params, distributions=self.distributions, value=cost))
        at_random = optuna.samplers.RandomSampler(seed=len(earlier))
        for _ in range(20 * (len(earlier) + 1)):  # enough to find the last choice that is left
            params = study.ask(self.distributions).params
            choice = {key: self.space[key][value] if self._is_listed(key) else value for key, value in params.items()}
            if choice not in earlier:
                return choice
            study.sampler = at_random  # TPE would offer its favourite again
        return None

    def _is_listed(self, key: str) -> bool:
        """Optuna sees such options by their index, so that they can be lists or classes."""
        return isinstance(self.space[key], list)


def _distribution(key: str, values: Any, is_whole: bool) -> BaseDistribution:
    try:
        if isinstance(values, list):
            return CategoricalDistribution(range(len(values)))
        return (IntDistribution if is_whole else FloatDistribution)(**values)
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"--search: {key} needs a list of options, or {{low: ..., high: ...}} ({error})") from error
