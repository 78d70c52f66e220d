"""The first screen of `fit --help`. It needs no torch, so it comes at once."""

from lit_tennis.cli.presets import AUTO, presets

OPTIONS = {
    "--task TASK": "Tennis, Duel, a Gymnasium id, or module:name",
    "--config NAME": f"a preset or a file; with --task, {AUTO} by default",
    "--run.max_frames N": "how many steps of the environment to train for",
    "--seed_everything N": "the seed; 0 by default",
    "--run.name NAME": "the run's name in MLflow",
    "--data.task.options JSON": "your environment's keyword arguments",
    "--run.stop_when_solved true": "stop as soon as the task is solved",
    "--resume RUN": "go on with a run: its id, its name, or `latest`",
    "--init RUN": "start a new run from another's networks",
    "--unity PATH": "train on a Unity build",
}


def first_screen() -> str:
    """Each preset is described by its first line."""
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
