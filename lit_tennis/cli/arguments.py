"""The arguments of `fit`, as layers of settings."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from lit_tennis.core.errors import require
from lit_tennis.core.yaml_files import read_settings, typed, with_variables
from lit_tennis.runs.config.merging import Config
from lit_tennis.runs.config.presets import find_config

if TYPE_CHECKING:
    from lit_tennis.runs.building import Fit

PART = re.compile(
    r"(trainer|model|data|run)(\.(algorithm|network|encoder|normalise|noise|task|eval_task))?"
)  # may be a file


def layers(arguments: Sequence[str]) -> tuple[list[str], list[Config]]:
    """Return the config files, and the overrides."""
    files, overrides = [], []
    words = iter(arguments)
    for word in words:
        require(word.startswith("--") or word == "-c", f"{word} is not an option: write each as --KEY VALUE")
        key, equals, text = word.lstrip("-").partition("=")
        if not equals:
            text = next(words, "--")
            require(not text.startswith("--"), f"{word} needs a value")
        if key in ("c", "config"):
            read_settings(find_config(text))  # so that a wrong one is refused before torch has loaded
            files.append(text)
        elif PART.fullmatch(key) and text.endswith((".yaml", ".yml")):  # as in LightningCLI
            overrides.append({key: read_settings(Path(text))})
        else:
            require(not key.endswith("hidden+"), f"{word}: give all the widths, as in [128, 128]")
            overrides.append({key: typed(text, key.replace(".init_args", "").removesuffix("+"))})
    return files, with_variables(overrides)


def parse_with_options(parser: ArgumentParser, arguments: Sequence[str]) -> tuple[Namespace, list[Config]]:
    """Return a command's own arguments, and its overrides of the task's options and `info_keys`."""
    parser.epilog = "--data.task.options.KEY VALUE gives the task another keyword argument, as in `fit`."
    own, options, words = [], [], iter(arguments)
    for word in words:
        if re.match(r"--data\.task\.(options|info_keys)\b", word):
            options += [word, *islice(words, "=" not in word)]
        else:
            own.append(word)
    return parser.parse_args(own), layers(options)[1]


def build_from(arguments: Sequence[str]) -> "Fit":
    """Return the run that `fit` would make with these arguments."""
    from lit_tennis.runs.building import build
    from lit_tennis.runs.config.sources import assemble
    from lit_tennis.runs.progress import quieten

    quieten()
    return build(*assemble(*layers(arguments)))
