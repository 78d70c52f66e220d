"""What a POLICY argument names, and the task to play it on."""

from pathlib import Path
from typing import Any

from lit_tennis.core.describe import class_path
from lit_tennis.core.errors import UserError, require
from lit_tennis.core.files import checked_members, is_archive
from lit_tennis.envs import Gymnasium, Task, Tennis, Unity
from lit_tennis.envs.tennis import SPACES, plays_tennis
from lit_tennis.policy import MLP
from lit_tennis.policy.saving import SavedPolicy, describe_policy, from_weights, load_exported
from lit_tennis.runs.files import POLICY
from lit_tennis.tennis.scripted import scripted_player

PRETRAINED = Path(__file__).parents[1] / "pretrained.pt"


def find_policy(name: str) -> SavedPolicy:
    if name == "scripted":
        return SavedPolicy(scripted_player, describe_policy(SPACES, MLP(), Tennis()))
    path = policy_file(name)
    members = checked_members(path) if is_archive(path) else set()
    if path.suffix == ".ckpt" or ("data.pkl" in members and "constants.pkl" not in members):  # torch.save's archive
        from lit_tennis.learning.checkpoints import read_checkpoint  # Lightning takes seconds to import

        checkpoint = read_checkpoint(path)
        return from_weights(checkpoint["policy_description"], checkpoint["policy"])
    return load_exported(path)


def policy_file(name: str) -> Path:
    if name == "pretrained":
        return PRETRAINED
    path = Path(name).expanduser()
    if path.is_file():
        return path

    from lit_tennis.runs.store import Store  # MLflow takes seconds to import

    try:
        store = Store()
        run = store.find(name)
    except UserError as error:
        raise UserError(f"there is no file {name}, and {error}" if path.suffix else str(error)) from error
    return store.require_file(run, POLICY)


def own_task(policy: SavedPolicy) -> Task:
    """The task that a policy was trained on. A file must not choose what is imported or launched."""
    kind, arguments = policy.description["task"]["class_path"], policy.description["task"]["init_args"]
    if kind == class_path(Gymnasium) and ":" not in arguments["id"]:
        return Gymnasium(
            arguments["id"], options=arguments["options"], one_at_a_time=arguments.get("one_at_a_time", False)
        )
    flag = "--unity PATH" if kind == class_path(Unity) else "--task"
    require(
        plays_tennis(policy.description),
        f"this policy was trained on {arguments.get('id', kind)}: name its task with {flag}",
    )
    return Tennis()


def unity_task(policy: SavedPolicy, path: str, realtime: bool) -> Task:
    """A build, scored and set up as in the policy's training, if that was in Unity."""
    task = policy.description["task"]
    trained: dict[str, Any] = task["init_args"] if task["class_path"] == class_path(Unity) else {}
    kept = {
        key: trained[key]
        for key in ("behaviour", "agents", "scoring", "parameters", "roll_call_steps")
        if key in trained
    }
    return Unity(path, realtime=realtime, **kept)
