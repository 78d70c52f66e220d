"""A function's compiled twin, and the cache on disk that holds it."""

import functools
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
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_tennis.core.compiling.native.library import Library, build_order
from lit_tennis.core.compiling.native.statements import Unsupported
from lit_tennis.core.compiling.trace import Function, Trace, Untraceable, record
from lit_tennis.core.errors import first_line
from lit_tennis.core.files import is_sealed, seal
from lit_tennis.core.processes import kill_group, own_group, python_command

INDUCTORS = "code.so"
NATIVE = "native.so"

_failures: dict[Path, str] = {}  # so that no build is tried twice in a process


class Compiled:
    """Compiling starts at once, in the background, and the first call waits for it.

    The tensors that the function reads, such as weights, may change in place. Its arguments must keep the shapes of the
    examples, and be contiguous. `state` is what the function itself changes. Its Python runs only once, so the caller
    must know that it would always do the same. A call gives None if there is no compiled code, after one warning.
    """

    def __init__(
        self,
        function: Function,
        examples: Sequence[Tensor],
        state: Sequence[Tensor],
        name: str,
        only_native: bool = False,
    ) -> None:
        """With `only_native`, it fails quietly where it would need Inductor."""
        self.examples, self.state, self.name, self.has_failed = examples, state, name, False
        self.native: Library | None = None
        self._run: Callable[[list[Tensor]], Sequence[Tensor]] | None = None
        self._builder: subprocess.Popen[bytes] | None = None
        try:
            self._trace, read = record(function, examples, state)
            self._inputs = [tensor.detach() for tensor in read]
            if examples[0].is_cpu:
                self._folder = cache_folder() / _key(self._trace)
                self._start_builder(only_native)
        except Unsupported:
            self.has_failed = True
        except Exception as error:  # if the function itself is at fault, its eager call will show that
            self._give_up(error)

    def __call__(self, *arguments: Tensor) -> Sequence[Tensor] | None:
        return self._run([*arguments, *self._inputs]) if self.is_ready() and self._run else None

    def repeatedly(self) -> Callable[[], np.ndarray | None]:
        """Return a cheap call for the first result on whatever the examples then hold. The next call overwrites it."""
        bound: list[Any] = []

        def call() -> np.ndarray | None:
            if not bound:
                if not (self.is_ready() and self.native):
                    return results[0].numpy() if (results := self(*self.examples)) else None
                pointers, outputs = self.bound(*self.examples)
                run = functools.partial(self.native.run, pointers.ctypes.data, self.native.workspace.data_ptr())
                bound.extend([run, outputs[0].numpy(), pointers, outputs])
            bound[0]()
            return bound[1]

        return call

    def is_ready(self) -> bool:
        """It waits for the build."""
        if self._run is None and not self.has_failed:
            try:
                self._run = self._load()
            except Exception as error:
                self._give_up(error)
        return not self.has_failed

    def bound(self, *arguments: Tensor) -> tuple[np.ndarray, list[Tensor]]:
        """Return the pointers for a native call with these arguments, and new tensors for its results."""
        inputs = zip([*arguments, *self._inputs], self._trace.inputs, strict=True)
        results = [torch.empty(shape, dtype=torch.float32) for shape in self._trace.shapes]
        pointers = [tensor.data_ptr() - each.offset * tensor.itemsize for tensor, each in inputs]
        return np.array(pointers + [each.data_ptr() for each in results], np.int64), results

    def _run_natively(self, inputs: list[Tensor]) -> list[Tensor]:
        assert self.native
        pointers, results = self.bound(*inputs[: len(self.examples)])
        self.native.run(pointers.ctypes.data, self.native.workspace.data_ptr())
        return results

    def _start_builder(self, only_native: bool) -> None:
        if self._folder.exists() and not is_sealed(self._folder):  # loading a library that was cut short would crash
            shutil.rmtree(self._folder, ignore_errors=True)
        if (self._folder / NATIVE).exists() or (self._folder.exists() and not only_native):
            return
        if self._folder in _failures:
            raise Untraceable(_failures[self._folder])
        if sys.platform == "win32":
            raise Untraceable("compiling is not supported on Windows, though it is in WSL")
        if not (compiler := shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))):
            raise Untraceable("there is no C++ compiler")
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        staging = tempfile.TemporaryDirectory(dir=self._folder.parent)
        try:
            command, source = build_order(self._trace, compiler, Path(staging.name, NATIVE))
            order, self._staging = source.encode(), staging
        except Unsupported:
            staging.cleanup()
            if only_native:
                raise
            order = pickle.dumps((self._trace, self._folder / INDUCTORS, torch.get_num_threads()))
            command = python_command("lit_tennis.core.compiling.inductor")
            message = f"Compiling for these networks, once. The code is kept in {cache_folder()}."
            warnings.warn(Compiling(message), stacklevel=1)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as file:
            file.write(order)
            file.seek(0)
            self._builder = subprocess.Popen(command, stdin=file, stdout=self._log, stderr=self._log, **own_group())
        weakref.finalize(self, _end, self._builder)

    def _load(self) -> Callable[[list[Tensor]], Sequence[Tensor]]:
        if not self.examples[0].is_cpu:
            from lit_tennis.core.compiling.inductor import build_here

            return build_here(self._trace, [*self.examples, *self._inputs])
        if self._builder and self._builder.wait():
            self._log.seek(0)
            errors = [
                line for line in self._log.read().decode(errors="replace").splitlines() if "error" in line.lower()
            ]
            _failures[self._folder] = f"compiling failed: {errors[-1].strip() if errors else self._builder.returncode}"
            raise Untraceable(_failures[self._folder])
        if staging := vars(self).pop("_staging", None):
            with staging, suppress(OSError):  # another run has just built the same
                seal(Path(staging.name)).rename(self._folder)
        try:
            if not (self._folder / NATIVE).exists():
                return torch._C._aoti.AOTIModelContainerRunnerCpu(str(self._folder / INDUCTORS), 1).run
            self.native = Library(self._folder / NATIVE)
        except (RuntimeError, OSError):
            shutil.rmtree(self._folder, ignore_errors=True)  # so that the next run builds it again
            raise
        return self._run_natively

    def _give_up(self, error: Exception) -> None:
        self.has_failed = True
        go_on_eagerly(first_line(error), "training" if re.search(r"C\+\+ compiler|Windows", str(error)) else self.name)


class Compiling(UserWarning):
    """This warning is news, and reports no fault."""


def go_on_eagerly(reason: str, subject: str = "training") -> None:
    warnings.warn(f"model.compile: {subject} goes on eagerly, since {reason}.", stacklevel=1)


def _end(builder: subprocess.Popen[bytes]) -> None:
    if builder.poll() is None:  # once it has been waited for, its id may be another job's
        kill_group(builder)


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lit-tennis")
    return Path(os.environ.get("LIT_TENNIS_CACHE") or default).absolute()


def _key(trace: Trace) -> str:
    """Return all that the code depends on. Weights, learning rates and seeds are not in a trace."""
    machine = sorted(torch.cpu.get_capabilities().items())
    return hashlib.sha256(
        repr((trace, _our_compilers(), machine, torch.__version__, torch.get_num_threads())).encode()
    ).hexdigest()[:32]


@functools.cache
def _our_compilers() -> list[str]:
    return [path.read_text() for path in sorted(Path(__file__).parent.rglob("*")) if path.suffix in (".py", ".h")]
