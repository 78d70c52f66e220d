"""The help of `fit`. Its first screen needs no torch, so it comes at once."""

from collections.abc import Sequence

from lit_tennis.runs.config.presets import presets

OPTIONS = {
    "--task TASK": "Tennis, Duel, a Gymnasium id, or module:name",
    "--config NAME": "a preset or a file; d4pg_auto by default",
    "--run.max_frames N": "how many steps of the environment to train for",
    "--seed_everything N": "the seed; 0 by default",
    "--run.name NAME": "the run's name in MLflow",
    "--data.task.options JSON": "your environment's keyword arguments",
    "--run.stop_when_solved true": "stop as soon as the task is solved",
    "--data.demonstrations DATA": "learn from a Minari dataset too: its id or path",
    "--resume RUN": "go on with a run: its id, its name, or `latest`",
    "--init RUN": "start a new run from another's networks",
    "--unity PATH": "train on a Unity build",
}


def first_screen() -> str:
    """Return the short help, with each preset's first line as its description."""
    purposes = {name: path.read_text("utf-8").splitlines()[0].lstrip("# ") for name, path in presets().items()}
    return "\n".join(
        [
            "usage: lit-tennis fit --task Hopper-v5   (any task, with no tuning)",
            "       lit-tennis fit --config d4pg      (Tennis, in seconds)",
            "\noptions:",
            *(f"  {option:<29}{purpose}" for option, purpose in OPTIONS.items()),
            "\npresets:",
            *(f"  {name:<19}{purpose}" for name, purpose in purposes.items()),
            "\nAny setting is an option too, such as --data.gamma 0.995 or --trainer.devices 2.",
            "--help-all describes them all, and --print_config shows their values.",
        ]
    )


def print_every_setting(arguments: Sequence[str]) -> None:
    """Print the help for `--help-all`, or for an option such as `--model.algorithm.help TD3`, and exit."""
    from pytorch_lightning.cli import LightningArgumentParser

    from lit_tennis.experience.settings import MAX_FRAMES, OF_THE_RUN
    from lit_tennis.runs.building import CLASSES, Start
    from lit_tennis.runs.config.sources import DEFAULTS

    parser = LightningArgumentParser(prog="lit-tennis fit", usage="%(prog)s [--config NAME]... [--KEY VALUE]...")
    parser.description = "Train a policy. --config takes a file or a preset's name, and may be repeated."
    parser.add_class_arguments(Start)
    for key, cls in CLASSES.items():
        parser.add_class_arguments(cls, key, skip=set(OF_THE_RUN), fail_untyped=False)
    parser.add_argument("--run.max_frames", type=int, default=MAX_FRAMES, help="How many frames to train for.")
    parser.add_argument(
        "--run.offline_updates", type=int, default=0, help="Updates on demonstrations, before any play."
    )
    parser.set_defaults({key: value for key, value in DEFAULTS.items() if key.startswith("trainer.")})
    parser.parse_args(list(arguments))
