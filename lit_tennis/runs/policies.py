"""What a POLICY argument names, and the task to play it on."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
from jsonargparse import ArgumentError, ArgumentParser

from lit_tennis.core.describe import class_path
from lit_tennis.core.errors import UserError, require
from lit_tennis.core.files import checked_members, is_archive
from lit_tennis.core.importing import see_working_folder
from lit_tennis.envs import Duel, Gymnasium, Task, Tennis, Unity, making
from lit_tennis.envs.naming import as_task
from lit_tennis.envs.tennis import SPACES, plays_tennis
from lit_tennis.policy import MLP
from lit_tennis.policy.saving import SavedPolicy, describe_policy, from_weights, load_exported
from lit_tennis.runs.files import POLICY
from lit_tennis.tennis.scripted import scripted_player

PRETRAINED = Path(__file__).parents[1] / "pretrained.pt"


def find_policy(name: str) -> SavedPolicy:
    if name == "scripted":
        return SavedPolicy(scripted_player, describe_policy(SPACES, MLP(), Tennis()))
    path = PRETRAINED if name == "pretrained" else Path(name).expanduser()
    if not path.is_file():
        return _policy_of_run(name)
    members = checked_members(path) if is_archive(path) else set()
    if path.suffix == ".ckpt" or ("data.pkl" in members and "constants.pkl" not in members):  # torch.save's archive
        from lit_tennis.learning.checkpoints import read_checkpoint  # Lightning takes seconds to import

        checkpoint = read_checkpoint(path)
        return from_weights(checkpoint["policy_description"], checkpoint["policy"])
    return load_exported(path)


def _policy_of_run(name: str) -> SavedPolicy:
    from lit_tennis.runs.store import Store  # MLflow takes seconds to import

    try:
        store = Store()
        run = store.find(name)
    except UserError as error:
        raise UserError(f"there is no file {name}, and {error}" if Path(name).suffix else str(error)) from error
    return replace(load_exported(store.require_file(run, POLICY)), is_trusted=store.is_trusted(run))


def own_task(policy: SavedPolicy) -> Task:
    """The task that a policy was trained on. A loose file must not choose what is imported or launched."""
    task = policy.description["task"]
    kind, name = task["class_path"], task["init_args"].get("id", task["class_path"])
    may_import = policy.is_trusted and not name.startswith("__main__")  # a script would run again
    if kind == class_path(Gymnasium) and (may_import or ":" not in name):
        return named_task(policy, name)
    if kind == class_path(Duel):
        return Duel()
    if may_import and not kind.startswith("lit_tennis."):
        return _imported_task(task)
    flag = "--unity PATH" if kind == class_path(Unity) else "--task"
    require(plays_tennis(policy.description), f"this policy was trained on {name}: name its task with {flag}")
    return Tennis()


def named_task(policy: SavedPolicy, name: str) -> Task:
    """If that is the task that the policy was trained on, it gets the same options and wrappers."""
    task, trained = as_task(name), policy.description["task"]["init_args"]
    if not isinstance(task, Gymnasium) or str(trained.get("id")).rpartition(":")[2] != name.rpartition(":")[2]:
        return task
    for module, wrapper, _ in map(making.parts_of, trained.get("wrappers") or ()):
        require(
            policy.is_trusted or (module == making.OWN_WRAPPERS and wrapper in gymnasium.wrappers.__all__),
            f"this policy was trained with the wrapper {module}.{wrapper}: name its config with --task CONFIG",
        )
    kept = ("options", "one_at_a_time", "wrappers", "teams", "state")
    return replace(task, **{key: trained[key] for key in kept if key in trained})


def _imported_task(description: dict[str, Any]) -> Task:
    see_working_folder()
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--task", type=Task)
    try:
        return parser.instantiate(parser.parse_object({"task": description})).task
    except ArgumentError as error:
        raise UserError(f"{description['class_path']} cannot be imported here: name the task with --task") from error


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
