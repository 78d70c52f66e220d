"""A function's compiled twin, and the cache on disk that holds it."""

import hashlib
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from lit_tennis.core.compiling.trace import Function, Trace, Untraceable, record
from lit_tennis.core.errors import first_line
from lit_tennis.core.processes import kill_group, own_group, python_command

LIBRARY = "code.so"

_failures: dict[Path, str] = {}  # so that no build is tried twice in a process


class Compiled:
    """Compiling starts at once, in the background, and the first call waits for it.

    The tensors that the function reads, such as weights, may change in place. Its arguments must keep the shapes of the
    examples, and be contiguous. `state` is what the function itself changes. Its Python runs only once, so the caller
    must know that it would always do the same. A call gives None if there is no compiled code, after one warning.
    """

    def __init__(self, function: Function, examples: Sequence[Tensor], state: Sequence[Tensor], name: str) -> None:
        self.examples, self.state, self.name, self.has_failed = examples, state, name, False
        self._run: Callable[[list[Tensor]], Sequence[Tensor]] | None = None
        self._builder: subprocess.Popen[bytes] | None = None
        try:
            self._trace, read = record(function, examples, state)
            self._inputs = [tensor.detach() for tensor in read]
            if examples[0].is_cpu:
                self._folder = cache_folder() / _key(self._trace)
                self._start_builder()
        except Exception as error:  # if the function itself is at fault, its eager call will show that
            self._give_up(error)

    def __call__(self, *arguments: Tensor) -> Sequence[Tensor] | None:
        if self._run is None and not self.has_failed:
            try:
                self._run = self._load()
            except Exception as error:
                self._give_up(error)
        return self._run([*arguments, *self._inputs]) if self._run else None

    def _start_builder(self) -> None:
        if self._folder.exists():
            return
        if self._folder in _failures:
            raise Untraceable(_failures[self._folder])
        if sys.platform == "win32":
            raise Untraceable("compiling is not supported on Windows, though it is in WSL")
        if not shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")):
            raise Untraceable("there is no C++ compiler")
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as order:
            pickle.dump((self._trace, self._folder / LIBRARY, torch.get_num_threads()), order)
            order.seek(0)
            command = python_command("lit_tennis.core.compiling.build")
            self._builder = subprocess.Popen(command, stdin=order, stdout=self._log, stderr=self._log, **own_group())
        weakref.finalize(self, _end, self._builder)
        warnings.warn(
            Compiling(f"Compiling for these networks, once. The code is kept in {cache_folder()}."), stacklevel=1
        )

    def _load(self) -> Callable[[list[Tensor]], Sequence[Tensor]]:
        if not self.examples[0].is_cpu:
            from lit_tennis.core.compiling.build import build_here

            return build_here(self._trace, [*self.examples, *self._inputs])
        if self._builder and self._builder.wait():
            self._log.seek(0)
            errors = [
                line for line in self._log.read().decode(errors="replace").splitlines() if "error" in line.lower()
            ]
            _failures[self._folder] = f"compiling failed: {errors[-1].strip() if errors else self._builder.returncode}"
            raise Untraceable(_failures[self._folder])
        try:
            return torch._C._aoti.AOTIModelContainerRunnerCpu(str(self._folder / LIBRARY), 1).run
        except RuntimeError:
            shutil.rmtree(self._folder, ignore_errors=True)  # so that the next run builds it again
            raise

    def _give_up(self, error: Exception) -> None:
        self.has_failed = True
        go_on_eagerly(first_line(error), "training" if re.search(r"C\+\+ compiler|Windows", str(error)) else self.name)


class Compiling(UserWarning):
    """News, and no fault."""


def go_on_eagerly(reason: str, subject: str = "training") -> None:
    warnings.warn(f"model.compile: {subject} goes on eagerly, since {reason}.", stacklevel=1)


def _end(builder: subprocess.Popen[bytes]) -> None:
    if builder.poll() is None:  # once it has been waited for, its id may be another job's
        kill_group(builder)


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lit-tennis")
    return Path(os.environ.get("LIT_TENNIS_CACHE") or default).absolute()


def _key(trace: Trace) -> str:
    """All that the code depends on. Weights, learning rates and seeds are not in a trace."""
    ours = [Path(__file__).with_name(name).read_text() for name in ("build.py", "products.h")]
    machine = sorted(torch.cpu.get_capabilities().items())
    return hashlib.sha256(
        repr((trace, ours, machine, torch.__version__, torch.get_num_threads())).encode()
    ).hexdigest()[:32]
