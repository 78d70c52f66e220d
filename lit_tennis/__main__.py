"""`lit-tennis COMMAND`. It imports a command only to run it, so that the help comes at once."""

import argparse
import importlib
import sys

from lit_tennis import __version__

COMMANDS = {
    "fit": "train a policy, for example with --task Hopper-v5 or --config d4pg",
    "evaluate": "score a policy without noise",
    "export": "write a policy as TorchScript, ONNX or torch.export, or for Unity or Godot",
    "watch": "film a policy at play, as a GIF",
    "record": "write a policy's episodes as a Minari dataset",
    "compare": "tabulate and plot runs, grouped by their settings",
    "sweep": "run a config over seeds, or search its settings",
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="lit-tennis",
        usage="lit-tennis COMMAND [--help] ...",
        description="TD3 and D4PG on Unity's Tennis and other control tasks.",
        epilog="commands:\n" + "\n".join(f"  {name:<10}{purpose}" for name, purpose in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    name = parser.parse_args(sys.argv[1:2] or ["--help"]).command
    return importlib.import_module(f"lit_tennis.{name}").main(sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
