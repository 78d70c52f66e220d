"""Compiling a trace with Inductor. For the CPU that is a process of its own, which takes its memory away with it."""

import gc
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._inductor
from filelock import FileLock
from torch import Tensor

from lit_tennis.core.compiling.native.operations import layer_norm
from lit_tennis.core.compiling.trace import Trace
from lit_tennis.core.files import seal

PRODUCTS = Path(__file__).with_name("native") / "products.h"


def graph_of(trace: Trace, inputs: Sequence[Tensor]) -> torch.fx.GraphModule:
    from torch.fx.experimental.proxy_tensor import make_fx

    table: Any = {torch.ops.aten.native_layer_norm.default: _layer_norm} if inputs[0].is_cpu else None
    return make_fx(lambda *tensors: trace.replay(*tensors), table, tracing_mode="fake")(*inputs)


def _layer_norm(x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    return layer_norm(x, shape, weight, bias, eps) if x.dtype == torch.float32 else NotImplemented


@torch.no_grad()
def build_here(trace: Trace, inputs: Sequence[Tensor]) -> Callable[[list[Tensor]], Any]:
    """Compile in this process, for a GPU, whose kernels Inductor caches by itself."""
    as_traced = torch.autocast(inputs[0].device.type, enabled=False)  # a trace already holds the casts that it wants
    with as_traced:
        compiled = torch._inductor.compile(graph_of(trace, inputs), list(inputs))
    return as_traced(lambda tensors: compiled(*tensors))


@torch.no_grad()
def build_library(trace: Trace, library: Path, threads: int) -> None:
    torch.set_num_threads(threads)
    inputs = tuple(torch.empty_strided(each.shape, each.stride, dtype=each.dtype) for each in trace.inputs)
    options: dict[str, Any] = {
        "cpp.threads": threads,
        "cpp.vec_isa_ok": True,  # or it would first compile a trial for each instruction set
        "cpp.enable_floating_point_contract_flag": "fast",
        "aot_inductor.precompile_headers": False,
        "aot_inductor.compile_wrapper_opt_level": "O1",
    }
    if threads == 1:  # Inductor writes each of these after an `extern`, which is our way into its code
        options["aot_inductor.custom_ops_to_c_shims"] = {
            torch.ops.aten.mm.out: [f'"C++" {{\n#include "{PRODUCTS.as_posix()}"\n}}']
        }
    cache = library.parent.parent
    # Inductor does not quote its paths, so it cannot build in a cache whose path has a space.
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory(dir=cache) as staging:
        options["aot_inductor.output_path"] = str(Path(scratch, library.name))
        built = Path(str(torch._inductor.aot_compile(graph_of(trace, inputs), inputs, options=options)))
        (whole := Path(staging, "whole")).mkdir()
        shutil.copy(built, whole / library.name)
        for listing in built.parent.glob("*wrapper.json"):  # of the operations that have no C shim
            shutil.copy(listing, whole / library.with_suffix(".json").name)
        seal(whole).rename(library.parent)


if __name__ == "__main__":
    gc.disable()
    trace, library, threads = pickle.load(sys.stdin.buffer)
    with FileLock(library.parent.with_suffix(".lock")):  # a sweep's other runs wait, and then find it built
        if not library.exists():
            build_library(trace, library, threads)
    os._exit(0)  # Python would take a second to clear up
