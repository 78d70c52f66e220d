"""Finding, opening and writing Minari's datasets. Nothing is downloaded, and no environment is made."""

import importlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
from torch.utils._pytree import tree_leaves

from lit_tennis.core.errors import UserError, first_line, require
from lit_tennis.core.layouts import innermost
from lit_tennis.policy.layouts import layout_of

BLOCK = 2**17  # bytes
ID = re.compile(r"([\w-]{2,}/)*[\w-]+-v\d+")


def open_dataset(name: str) -> Any:
    """Open a dataset by its id, its folder, or the `data` folder within that."""
    minari, folder = _minari(), Path(name).expanduser()
    places = [folder / "data", folder, *([_folder_of_id(name) / "data"] if ID.fullmatch(name) else [])]
    found = [place for place in places if (place / "metadata.json").is_file()]
    advice = f" To download it: minari download {name}" * bool(ID.fullmatch(name))
    require(found, f"there is no Minari dataset with the id or path {name}.{advice}")
    with reading_dataset():
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(found[0])
        require(
            {"observation_space", "action_space"} <= set(metadata),
            "it does not state its spaces. Minari would run the code that it names to find them.",
        )
        return minari.MinariDataset(found[0])


@contextmanager
def reading_dataset() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Minari and its storages have errors of many kinds for a damaged file
        raise UserError(f"Minari cannot read it ({type(error).__name__}: {first_line(error)})") from error


def free_folder(name: str) -> Path:
    """Return the folder for a new dataset, which is within Minari's own if the name is an id."""
    _minari()
    folder = _folder_of_id(name) if ID.fullmatch(name) else Path(name).expanduser()
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder} is there already: name another --output",
    )
    return folder.absolute()


def write_dataset(
    name: str,
    folder: Path,
    episodes: Iterable[dict[str, Any]],
    spaces: tuple[gymnasium.Space, gymnasium.Space],
    spec: Any,
    notes: dict[str, Any],
) -> Any:
    """Write a dataset whole or not at all. `spaces` are the observations' and the actions'."""
    minari = _minari()
    for key in (key for space in spaces for path in innermost(layout_of(space)) for key in path if type(key) is str):
        require(
            "/" not in key and key not in ("", "."),
            f"Minari cannot store the key {key!r}: rename it in a wrapper, or add the wrapper FlattenObservation",
        )
    own_id = name if ID.fullmatch(name) else re.sub(r"[^\w-]|-v\d+$", "", folder.name) + "_recorded-v0"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".recording-", dir=folder.parent) as partial:
        (draft := Path(partial, "dataset")).mkdir()
        storage = minari.dataset.minari_storage.MinariStorage.new(draft / "data", *spaces, spec, jpeg_encoding=False)
        storage.update_metadata({"dataset_id": own_id, "minari_version": minari.__version__, **notes})
        for episode in episodes:
            _require_disk_space(
                draft / "data" / "main_data.hdf5", sum(each.nbytes for each in tree_leaves(episode)), folder
            )
            storage.update_episodes([minari.data_collector.EpisodeBuffer(**episode)])
        draft.replace(folder)
    return minari.MinariDataset(folder / "data")


def _require_disk_space(file: Path, size: int, folder: Path) -> None:
    """HDF5 crashes when a write fails. So first grow its file by what an episode may take, and cut it back."""
    try:
        with file.open("ab") as evaluation:
            end = evaluation.tell()
            evaluation.writelines(bytes(BLOCK) for _ in range(2 * size // BLOCK + 4))
        os.truncate(file, end)
    except OSError as error:
        raise UserError(f"cannot write {folder}: {error.strerror}") from error


def _folder_of_id(name: str) -> Path:
    return _minari().storage.get_dataset_path(name)


def _minari() -> Any:
    try:
        importlib.import_module("h5py")
        return importlib.import_module("minari")
    except ImportError as error:
        raise UserError("Minari is not installed: pip install 'lit-tennis[minari]'") from error
