"""From a saved policy to a file in any format, and back."""

import json
from dataclasses import asdict
from pathlib import Path

from lit_tennis.core.describe import describe, subclasses
from lit_tennis.core.errors import UserError, first_line, require
from lit_tennis.core.files import checked_members, distinct_names, is_archive
from lit_tennis.core.migrations import upgraded_weights
from lit_tennis.policy.exports import engines, formats  # noqa: F401 (importing them defines their exporters)
from lit_tennis.policy.exports.base import Exporter
from lit_tennis.policy.multi_agent import members_of
from lit_tennis.policy.saving import Description, SavedPolicy, as_function, quietly

# Exports are passed around. A task's other arguments, such as its options or a build's path, may be secret.
SHAREABLE = {"id", "courts", "solved_score", "one_at_a_time", "teams", "state", "feed_chance"}
SHAREABLE |= {"action_repeat", "side_by_side", "pixels", "channels"}
SHAREABLE |= {"behaviour", "agents", "scoring", "roll_call_steps", "two_sides"}


def exporters() -> dict[str, Exporter]:
    return {each.name: each() for each in subclasses(Exporter) if hasattr(each, "name")}  # type: ignore[type-abstract]


def format_of(path: Path) -> str:
    plain = {name: each.suffix for name, each in exporters().items() if not each.is_for_an_engine}
    return next((name for name, suffix in plain.items() if suffix == path.suffix.lower()), "torchscript")


def files_of(saved: SavedPolicy, format: str, path: Path) -> dict[Path, SavedPolicy]:
    """Return the files to write. An engine takes one for each of a team's policies."""
    return member_files(saved, path) if saved.is_multi_agent and exporters()[format].is_for_an_engine else {path: saved}


def member_files(saved: SavedPolicy, path: Path) -> dict[Path, SavedPolicy]:
    """Return a file for each of a team's policies, with its name before the path's ending."""
    named = dict(zip(distinct_names(saved.groups), members(saved).values(), strict=True))
    return {path.with_name(f"{path.stem}.{name}{path.suffix}"): member for name, member in named.items()}


def export(saved: SavedPolicy, format: str) -> bytes:
    require(
        saved.script is not None,
        "this policy has no network that can be exported: name a run, a checkpoint or a policy.pt",
    )
    with quietly():
        return exporters()[format].write(saved, json.dumps(_shareable(saved.description)))


def load_exported(path: Path) -> SavedPolicy:
    """Read a file that `export` wrote, in any of our own formats."""
    require(path.is_file(), f"there is no policy file {path}")
    members = checked_members(path) if is_archive(path) else None
    read = (
        formats.read_onnx
        if members is None
        else formats.read_pt2
        if "archive_format" in members
        else formats.read_torchscript
    )
    try:
        with quietly():
            return read(path.read_bytes())
    except UserError as error:
        error.args = (f"{path}: {error}",)
        raise
    except Exception as error:  # each loader has its own errors
        raise UserError(
            f"{path} is cut off, damaged, or not a policy that lit-tennis exported: {first_line(error)}"
        ) from error


def _shareable(description: Description) -> Description:
    """Return a description with what playing needs, and a note of whether the task had more."""
    task, arguments = description["task"], description["task"]["init_args"]
    kept = {key: value for key, value in arguments.items() if key in SHAREABLE}
    if ":" in str(kept.get("id")):
        kept["id"] = Path(kept["id"]).name  # the module may have been named by its path
    shaping = ("options", "wrappers", "parameters") if task["class_path"].startswith("lit_tennis.") else arguments
    lacks_options = description.get("lacks_options") or any(arguments.get(key) for key in set(shaping) - set(kept))
    return description | {"task": task | {"init_args": kept}, "lacks_options": lacks_options}


def members(saved: SavedPolicy) -> dict[str, SavedPolicy]:
    """Return a team's policies, each to be played or exported alone."""
    if saved.script is None:
        raise UserError("this file cannot be taken apart: name a run, a checkpoint or a policy.pt")
    alone = {}
    for (name, agents), script in zip(saved.groups.items(), members_of(saved.script), strict=True):
        description = saved.description | describe(asdict(saved.spaces.agents[agents[0]].spaces))
        alone[name] = SavedPolicy(as_function(script), description, upgraded_weights(script.state_dict()), script)
    return alone


def member_for(saved: SavedPolicy, agent: str) -> SavedPolicy:
    """Return one of a team's policies, by the name of an agent, or of the kind that it plays."""
    groups = saved.groups
    owners = {saved.spaces.agents[row].name: name for name, rows in groups.items() for row in rows}
    owners |= {name: name for name in groups}
    require(agent in owners, f"--agent: this policy plays {', '.join(owners) or 'a single agent'}, and not {agent}")
    return members(saved)[owners[agent]] if saved.is_multi_agent else saved
