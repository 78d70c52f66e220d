"""A stored config may come from anyone, so the code that it names runs only if the user's own config names it too."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium

from lit_tennis.core.describe import describe
from lit_tennis.core.errors import require
from lit_tennis.envs.making import OWN_WRAPPERS, parts_of
from lit_tennis.runs.config.merging import CARRIED, Config, as_list, as_part

# The schema finds the classes and functions that a config names. These settings name programs and files.
TASKS = ("data.task", "data.eval_task")
PATHS = [f"{task}.{name}" for task in TASKS for name in ("path", "arguments", "options.partner")]
PATHS += ["data.guidance.path", "trainer.default_root_dir"]


@dataclass
class Trust:
    source: str
    """This names the stored config, for the message."""
    own: list[Config]
    """These are merged configs that the user has given, or that their own run recorded."""

    def __call__(self, key: str, value: Any) -> None:
        """Refuse a setting that names code, unless the user has given it the same value."""
        given = [_named(each) for config in self.own for each in _values(config, key)]
        require(
            all(_named(each) in given for each in as_list(value)),
            f"{self.source} is not from your own store, and its {key} names {describe(value)!r:.80}, which could run "
            "code. If you trust it, name it yourself: give the run's config.yaml with --config as well.",
        )

    def check(self, config: Config) -> None:
        """Refuse the code that a merged config names in other ways than by a class."""
        for key, value in code_in(config):
            self(key, value)


def code_in(config: Config) -> Iterator[tuple[str, Any]]:
    """Yield the settings that import a task or a wrapper, launch a program, or open a file."""
    for task in TASKS:
        yield from ((f"{task}.id", name) for name in _values(config, f"{task}.id") if ":" in str(name))
        for wrapper in _values(config, f"{task}.wrappers"):
            module, name, _ = parts_of(wrapper)
            if module != OWN_WRAPPERS or name not in gymnasium.wrappers.__all__:
                yield f"{task}.wrappers", wrapper
    yield from ((key, value) for key in PATHS for value in _values(config, key))


def _values(settings: Any, key: str) -> list[Any]:
    """Return what a config has under a dotted name, with the items of any lists on the way."""
    found = [settings]
    for name in key.split("."):
        # A task's options are used as they stand, so `init_args` among them must hide no other key.
        parts = [
            part for each in found for part in (as_part(each), *[each] * (name == "partner" and isinstance(each, dict)))
        ]
        found = [item for part in parts for each in (part, part.get(CARRIED, {})) for item in as_list(each.get(name))]
    return found


def _named(value: Any) -> Any:
    """A part is named by its class, and anything else by its whole value."""
    return describe(value.get("class_path", value) if isinstance(value, dict) else value)
