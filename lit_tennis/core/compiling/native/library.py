"""Building the C++ of a trace, and calling it."""

import ctypes
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from lit_tennis.core.compiling.native.lowering import lowered
from lit_tennis.core.compiling.native.source import source_of
from lit_tennis.core.compiling.trace import Trace

HEADERS = Path(__file__).parent
PROCESSOR = "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native"
FLAGS = [
    "-std=c++17",
    "-O2",
    PROCESSOR,
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-shared",
    "-fPIC",
    "-w",
]


def build_order(trace: Trace, compiler: str, library: Path) -> tuple[list[str], str]:
    """Return a command, and the source that it reads from its input."""
    has_openmp = sys.platform != "darwin"
    source, threads = source_of(lowered(trace), torch.get_num_threads() if has_openmp else 1)
    return [
        compiler,
        *FLAGS,
        *["-fopenmp"] * (threads > 1),
        f"-I{HEADERS}",
        "-o",
        str(library),
        "-x",
        "c++",
        "-",
    ], source


class Library:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))
        self._library.workspace.restype, self.run = ctypes.c_long, self._library.run
        self.run.argtypes, self.run.restype = [ctypes.c_void_p] * 2, None
        self.workspace = torch.empty(self._library.workspace(), dtype=torch.float32)
        self.address = ctypes.cast(self.run, ctypes.c_void_p).value


def run_all(libraries: Sequence[Library], chosen: np.ndarray, pointers: np.ndarray) -> None:
    """Call the libraries with the `chosen` numbers one after another, each with its row of `pointers`."""
    functions = np.array([each.address for each in libraries], np.uintp)[chosen]
    workspace = max((each.workspace for each in libraries), key=len)  # one for all, which then stays in the cache
    arguments = len(chosen), functions.ctypes.data, pointers.ctypes.data, pointers.shape[1], workspace.data_ptr()
    libraries[0]._library.run_all(*map(ctypes.c_void_p, arguments))
