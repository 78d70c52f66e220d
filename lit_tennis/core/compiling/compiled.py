"""A function's compiled twin, and the cache on disk that holds it."""

import hashlib
import os
import pickle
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
from lit_tennis.core.processes import kill_group, own_group

FIRST_CHECK = 256  # a trace is made again after so many calls, and then each time that their number doubles


class Compiled:
    """Compiling starts at once, in the background, and the first call waits for it.

    The tensors that the function reads, such as weights, may change in place. Its arguments must keep the shapes of the
    examples, and be contiguous. `state` is what the function itself changes. A call gives None if there is no compiled
    code, after one warning that says why.
    """

    def __init__(self, function: Function, examples: Sequence[Tensor], state: Sequence[Tensor], name: str) -> None:
        self.function, self.examples, self.state, self.name = function, examples, state, name
        self.has_failed, self._calls, self._next_check = False, 0, FIRST_CHECK
        self._run: Callable[[list[Tensor]], Sequence[Tensor]] | None = None
        self._builder: subprocess.Popen[bytes] | None = None
        try:
            self._trace, self._read = record(function, examples, state)
            self._require_same_trace([example / 2 for example in examples], "depends on its values through Python")
            self._inputs = [tensor.detach() for tensor in self._read]
            if examples[0].is_cpu:
                self._library = cache_folder() / f"{_key(self._trace)}.so"
                self._start_builder()
        except Exception as error:  # if the function itself is at fault, its eager call will show that
            self._give_up(error)

    def __call__(self, *arguments: Tensor) -> Sequence[Tensor] | None:
        self._calls += 1
        if not self.has_failed and (self._run is None or self._calls == self._next_check):
            try:
                self._run = self._run or self._load()
                if self._calls == self._next_check:
                    self._next_check *= 2
                    self._require_same_trace(self.examples, "changes as training goes on")
            except Exception as error:
                self._give_up(error)
        return self._run([*arguments, *self._inputs]) if self._run else None

    def _require_same_trace(self, arguments: Sequence[Tensor], fault: str) -> None:
        """A trace cannot see Python's own numbers change, or a tensor being replaced by another."""
        trace, read = record(self.function, arguments, self.state)
        further = zip(trace.inputs[len(arguments) :], read, self._read, strict=True)
        if trace != self._trace or any(new is not old and not each.literal for each, new, old in further):
            raise Untraceable(f"it {fault}")

    def _start_builder(self) -> None:
        if self._library.exists():
            return
        if not shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")):
            raise Untraceable("there is no C++ compiler")
        self._library.parent.mkdir(parents=True, exist_ok=True)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as order:
            pickle.dump((self._trace, self._library, torch.get_num_threads()), order)
            order.seek(0)
            command = [sys.executable, "-m", "lit_tennis.core.compiling.build"]
            self._builder = subprocess.Popen(command, stdin=order, stdout=self._log, stderr=self._log, **own_group())
        weakref.finalize(self, kill_group, self._builder)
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
            raise Untraceable(f"compiling failed: {errors[-1].strip() if errors else self._builder.returncode}")
        try:
            return torch._C._aoti.AOTIModelContainerRunnerCpu(str(self._library), 1).run
        except RuntimeError:
            self._library.unlink(missing_ok=True)  # so that the next run builds it again
            raise

    def _give_up(self, error: Exception) -> None:
        self.has_failed, self._run = True, None
        subject = "training" if "C++ compiler" in str(error) else self.name
        warnings.warn(f"model.compile: {subject} goes on eagerly, since {first_line(error)}.", stacklevel=1)


class Compiling(UserWarning):
    """News, and no fault."""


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
