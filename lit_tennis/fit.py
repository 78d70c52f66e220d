"""Train a policy: `python -m lit_tennis.fit --config configs/d4pg.yaml`."""

import sys
from collections.abc import Sequence

from lit_tennis.cli.arguments import layers
from lit_tennis.cli.command import command, quick_imports
from lit_tennis.cli.help import first_screen, print_every_setting
from lit_tennis.core.secrets import without_secrets
from lit_tennis.core.yaml_files import dump_yaml


@command
def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(first_screen())
        return 0
    for place, word in enumerate(arguments):
        if word == "--help-all" or (word.startswith("--") and word.partition("=")[0].endswith(".help")):
            print_every_setting(["--help"] if word == "--help-all" else arguments[place : place + 2])
    files, overrides = layers([word for word in arguments if not word.startswith("--print_config")])
    with quick_imports(always_says=True):
        from lit_tennis.runs.building import build, completed
        from lit_tennis.runs.config.sources import assemble
        from lit_tennis.runs.progress import quieten

    quieten()
    config, past = assemble(files, overrides)
    if any(word.startswith("--print_config") for word in arguments):
        print(dump_yaml(without_secrets(completed(config, past))), end="")
        return 0
    return build(config, past).train()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
