"""Writing files so that a crash or a full disk leaves the old one whole, and noticing one that is damaged."""

import hashlib
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lit_tennis.core.errors import UserError, first_line, require


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    with writing_atomically(path) as file:
        file.write(content)


@contextmanager
def writing_atomically(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def checked_members(path: Path) -> set[str]:
    """Return the names in one of torch's archives. torch writes their checksums, but never reads them."""
    require(path.is_file(), f"there is no file {path}")
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"the checksum of {member} is wrong")
            return {name.partition("/")[2] for name in archive.namelist()}
    except Exception as error:  # a damaged directory leads zipfile to errors of many kinds
        raise UserError(f"{path} is cut off or damaged ({first_line(error)}). Use another copy.") from error


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK" or zipfile.is_zipfile(file)


def seal(folder: Path) -> Path:
    """Add an empty file that is named by the checksum of the folder's content."""
    (folder / _checksum(folder)).touch()
    return folder


def is_sealed(folder: Path) -> bool:
    return (folder / _checksum(folder)).exists()


def _checksum(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.iterdir()))).hexdigest()


def distinct_names(names: Collection[str]) -> list[str]:
    """Return a form of each name that suits a file or a metric. Names that differ never share one, even in case."""
    plain = [re.sub(r"[^\w -]", "_", name)[:50] for name in names]
    uses = Counter(each.casefold() for each in plain)
    return [
        each if uses[each.casefold()] == 1 else f"{each}-{zlib.crc32(name.encode()):08x}"
        for name, each in zip(names, plain, strict=True)
    ]
