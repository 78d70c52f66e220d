"""What `--task` means to the commands that play a policy."""

from pathlib import Path

from lit_tennis.cli.arguments import build_from
from lit_tennis.core.describe import class_path
from lit_tennis.envs import Duel, Task
from lit_tennis.policy.saving import SavedPolicy
from lit_tennis.runs import policies
from lit_tennis.runs.config.presets import presets


def task_to_play(policy: SavedPolicy, name: str | None, opponent: SavedPolicy | None = None) -> Task:
    """Return the task that is named, or else the policy's own. Against a duellist, that is the duel."""
    if not name:
        if opponent and opponent.description["task"]["class_path"] == class_path(Duel):
            return Duel()
        return policies.own_task(policy)
    if name in presets() or Path(name).suffix in (".yaml", ".yml") or Path(name).expanduser().is_file():
        return build_from(["--config", name, "--trainer.accelerator=cpu", "--trainer.devices=1"]).datamodule.task
    return policies.named_task(policy, name)
