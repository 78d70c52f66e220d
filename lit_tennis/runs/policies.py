"""What a POLICY argument names, and the task to play it on."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from lit_tennis.core.describe import class_path, describe
from lit_tennis.core.errors import UserError, require
from lit_tennis.core.importing import see_working_folder
from lit_tennis.core.migrations import upgraded_record
from lit_tennis.core.secrets import with_secrets
from lit_tennis.core.yaml_files import read_settings
from lit_tennis.envs import Absent, Duel, Gymnasium, Task, Tennis, Unity
from lit_tennis.envs.naming import as_task
from lit_tennis.envs.tennis import GAME, SPACES
from lit_tennis.policy import MLP
from lit_tennis.policy.exporting import load_exported
from lit_tennis.policy.exports.formats import PlainModel
from lit_tennis.policy.outside import AnyPlayer, OutsidePolicy, is_outside_name, load_policy
from lit_tennis.policy.saving import (
    SavedPolicy,
    describe_policy,
    from_module,
    probe,
    rebuild,
    require_same_actor,
)
from lit_tennis.runs.config.trust import code_in
from lit_tennis.runs.files import CONFIG, POLICY, is_checkpoint
from lit_tennis.tennis.scripted import scripted_player

PRETRAINED = Path(__file__).parents[1] / "pretrained.pt"
KEPT = ("options", "one_at_a_time", "wrappers", "teams", "state", "side_by_side", "pixels", "channels", "info_keys")
LACKS_OPTIONS = "this policy's task had options or wrappers, which an export lacks: name its config with --task CONFIG"


def find_player(given: Any) -> AnyPlayer:
    """Return what `find_policy` does, or else a policy from outside lit-tennis."""
    if not isinstance(given, str | Path):
        return load_policy(given)
    if is_outside_name(name := str(given)) and not Path(name).expanduser().is_file():
        try:
            return load_policy(name)
        except UserError as error:
            with suppress(UserError):  # a run's name may have a colon too
                return find_policy(name)
            raise error from error.__cause__
    try:
        return find_policy(name)
    except PlainModel as model:
        return OutsidePolicy(name, model)


def find_policy(name: str) -> SavedPolicy:
    if name == "scripted":
        return SavedPolicy(scripted_player, describe_policy(SPACES, MLP(), Tennis()))
    path = PRETRAINED if name == "pretrained" else Path(name).expanduser()
    if not path.is_file():
        return _policy_of_run(name)
    if is_checkpoint(path):
        from lit_tennis.learning.checkpoints import read_checkpoint  # Lightning takes seconds to import

        checkpoint = read_checkpoint(path)
        policy = rebuild(checkpoint["policy_description"], checkpoint["policy"])
        require_same_actor(checkpoint["probe"], probe(policy), "Use its run's policy.pt.")
        return from_module(policy, checkpoint["policy_description"])
    return load_exported(path)


def _policy_of_run(name: str) -> SavedPolicy:
    from lit_tennis.runs.store import Store  # MLflow takes seconds to import

    try:
        store = Store()
        run = store.find(name)
    except UserError as error:
        raise UserError(f"there is no file {name}, and {error}" if Path(name).suffix else str(error)) from error
    policy = load_exported(store.require_file(run, POLICY))
    return replace(policy, description=policy.description | {"run": run.info.run_id}, is_trusted=True)


def with_whole_task(policy: SavedPolicy) -> SavedPolicy:
    """An export lacks its task's options, and its run's config has them. Only the user's own config stays trusted."""
    if "run" not in policy.description or policy.description["task"]["class_path"] in map(
        class_path, (Tennis, Duel, Absent)
    ):
        return policy
    from lit_tennis.runs.store import Store

    with suppress(UserError):  # it may come from anywhere
        store = Store()
        if run := store.by_id(policy.description["run"]):
            own = store.own_settings(run, CONFIG)
            config = upgraded_record(own or read_settings(store.require_file(run, CONFIG)), len(policy.spaces.agents))
            description = policy.description | {"task": config["data"]["task"], "lacks_options": False}
            return replace(policy, description=description, is_trusted=policy.is_trusted and bool(own))
    return replace(policy, is_trusted=False)


def own_task(policy: SavedPolicy) -> Task:
    """Return the task that a policy was trained on. A loose file must not choose what is imported or launched."""
    policy = with_whole_task(policy)
    task = policy.description["task"]
    kind, name = task["class_path"], task["init_args"].get("id", task["class_path"])
    may_import = policy.is_trusted and not name.startswith("__main__")  # a script would run again
    if kind == class_path(Gymnasium) and (may_import or ":" not in name):
        require(not policy.description.get("lacks_options"), LACKS_OPTIONS)
        return _as_trained(policy, name)
    if kind == class_path(Duel):
        return Duel()
    require(kind != class_path(Absent), "this policy learnt from recordings alone: name its task with --task")
    if may_import and not kind.startswith("lit_tennis."):
        return _imported_task(task)
    flag = "--unity PATH" if kind == class_path(Unity) else "--task"
    require(policy.spaces.game == GAME, f"this policy was trained on {name}: name its task with {flag}")
    return Tennis()


def named_task(policy: SavedPolicy, name: str) -> Task:
    """Return the task named. If the policy was trained on it, it gets the same options and wrappers."""
    return _as_trained(with_whole_task(policy), name)


def _as_trained(policy: SavedPolicy, name: str) -> Task:
    task, trained = as_task(name), policy.description["task"]["init_args"]
    if not isinstance(task, Gymnasium):
        return task
    if str(trained.get("id")).rpartition(":")[2] != name.rpartition(":")[2]:
        return task
    if policy.description.get("lacks_options"):
        warnings.warn(LACKS_OPTIONS, stacklevel=1)
    kept = {key: trained[key] for key in KEPT if key in trained}
    for key, value in () if policy.is_trusted else code_in({"data": {"task": kept}}):
        raise UserError(f"this policy was trained with {key} {describe(value)}: name its config with --task CONFIG")
    return replace(task, **with_secrets(kept, "data.task"))


def _imported_task(description: dict[str, Any]) -> Task:
    see_working_folder()
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--task", type=Task)
    try:
        return parser.instantiate(parser.parse_object({"task": with_secrets(description, "data.task")})).task
    except ArgumentError as error:
        raise UserError(f"{description['class_path']} cannot be imported here: name the task with --task") from error


def unity_task(policy: SavedPolicy, path: str, realtime: bool) -> Task:
    """Return a build, scored and set up as in the policy's training, if that was in Unity."""
    task = with_whole_task(policy).description["task"]
    trained: dict[str, Any] = task["init_args"] if task["class_path"] == class_path(Unity) else {}
    kept = {
        key: trained[key]
        for key in ("behaviour", "agents", "scoring", "parameters", "roll_call_steps", "two_sides")
        if key in trained
    }
    return Unity(path, realtime=realtime, **with_secrets(kept, "data.task"))
