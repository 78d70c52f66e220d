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

    def suggest(self, finished: Sequence[tuple[Choice, float]], number: int) -> Choice:
        """The trial with this number, from earlier choices and their costs. Lower is better."""
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=number))
        for choice, cost in finished:
            params = {key: self.space[key].index(v) if self._is_listed(key) else v for key, v in choice.items()}
            study.add_trial(optuna.create_trial(params=params, distributions=self.distributions, value=cost))
        params = study.ask(self.distributions).params
        return {key: self.space[key][value] if self._is_listed(key) else value for key, value in params.items()}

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
