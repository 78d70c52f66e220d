"""Write a policy as one file that holds its normalisation and runs without lit-tennis."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from lit_tennis.cli.command import command, quick_imports
from lit_tennis.core.errors import require
from lit_tennis.core.files import write_atomically
from lit_tennis.core.importing import import_object


@command
def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lit-tennis export", description=__doc__, allow_abbrev=False)
    parser.add_argument("policy", help="a run's id or name, `latest`, a checkpoint, an exported file or `pretrained`")
    parser.add_argument(
        "--format",
        help="torchscript, onnx, pt2, mlagents, godot or my_module.MyExporter. default: by the ending of --output",
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: policy.pt, policy.onnx or policy.pt2")
    parser.add_argument("--agent", metavar="NAME", help="of a run with several policies, only this agent's")
    args = parser.parse_args(arguments)

    with quick_imports():
        from lit_tennis.policy.exporting import export, exporters, files_of, format_of, member_for
        from lit_tennis.runs.policies import find_policy

    if "." in (args.format or ""):
        args.format = import_object(args.format, "--format").name
    formats = exporters()
    require(args.format in (None, *formats), f"--format must be one of {', '.join(formats)}, not {args.format}")
    output = args.output or Path("policy" + formats[args.format or "torchscript"].suffix)
    policy = find_policy(args.policy)
    policy = member_for(policy, args.agent) if args.agent else policy
    format = args.format or format_of(output)
    files = {path: (each.spaces, export(each, format)) for path, each in files_of(policy, format, output).items()}
    for path, (spaces, content) in files.items():
        write_atomically(path, content)
        print(f"Wrote {path}: {spaces}.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
