"""A second device for a machine with no GPU. Importing this registers it with torch, for the whole process.

Its tensors lie in ordinary memory, and the CPU's kernels do their sums. But like a GPU it refuses `.numpy()`, and
refuses an operation that also has CPU tensors, unless those are indices or single numbers.
"""

import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


backend_registration._setup_privateuseone_for_python_backend("pretend", Backend())
DEVICE, CPU, aten = torch.device("pretend:0"), torch.device("cpu"), torch.ops.aten
CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
SET = aten.set_.source_Storage_storage_offset


def relabelled(storage, device):
    same = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), device, storage.nbytes())
    same.owner = storage
    return same


def seen_from(device, tensor, into=None):
    """The same memory, as a tensor of that device."""
    if into is None and device == CPU and not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    if into is None:
        into = (
            torch.empty(0, dtype=tensor.dtype)
            if device == CPU
            else torch._C._acc.create_empty_tensor((0,), tensor.dtype)
        )
    place = relabelled(tensor.untyped_storage(), device), tensor.storage_offset(), tensor.shape, tensor.stride()
    return SET.redispatch(CPU_KERNEL, into, *place)


def on_the_cpu(operation, *arguments, **keywords):
    tensors = [each for each in tree_leaves((arguments, keywords)) if isinstance(each, torch.Tensor)]
    strays = [each for each in tensors if each.is_cpu and each.ndim]
    takes_indices = operation.overloadpacket in (aten.index, aten.index_put_, aten._index_put_impl_)
    if strays and not (takes_indices and not arguments[0].is_cpu and not any(map(torch.is_floating_point, strays))):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
    twins = {id(each): each if each.is_cpu else seen_from(CPU, each) for each in tensors}
    originals = {id(twins[id(each)]): each for each in tensors}

    def lowered(value):
        return twins.get(id(value), CPU if isinstance(value, torch.device) else value)

    def raised(result):
        original = originals.get(id(result))  # of an operation in place, which may have resized it
        return (
            original if original is not None and original.shape == result.shape else seen_from(DEVICE, result, original)
        )

    arguments = [  # torch has unwrapped the numbers that stood for tensors
        torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
        if isinstance(value, int | float) and str(declared.type) == "Tensor"
        else tree_map(lowered, value)
        for value, declared in zip(arguments, operation._schema.arguments, strict=False)
    ]
    return tree_map_only(torch.Tensor, raised, operation(*arguments, **tree_map(lowered, keywords)))


def copy(source, target, non_blocking=False):
    torch.Tensor.copy_(*(each if each.is_cpu else seen_from(CPU, each) for each in (target, source)))
    return target


def resize(tensor, size, memory_format=None):
    return tensor if tensor.shape == tuple(size) else seen_from(DEVICE, torch.empty(size, dtype=tensor.dtype), tensor)


def clone(storage, of_the_cpu=torch.UntypedStorage.clone):
    return relabelled(of_the_cpu(relabelled(storage, CPU)), DEVICE) if storage.device == DEVICE else of_the_cpu(storage)


ANY, ATEN = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
ANY.fallback(on_the_cpu, "PrivateUse1")
ATEN.impl("_copy_from", copy, "PrivateUse1")
ATEN.impl("resize_", resize, "PrivateUse1")
for each in (aten.as_strided.default, aten.view.default, aten._reshape_alias.default, aten.unfold.default, SET):
    ATEN.impl(each, lambda *values, view=each: view.redispatch(CPU_KERNEL, *values), "PrivateUse1")
for each in (aten.native_layer_norm.default, aten.index.Tensor, aten.cat.default):  # which torch would take apart
    ATEN.impl(each, lambda *values, whole=each: on_the_cpu(whole, *values), "PrivateUse1")
torch.UntypedStorage.clone = clone
torch.UntypedStorage.cpu = lambda storage: relabelled(storage, CPU)
torch.autograd.set_multithreading_enabled(False)


class Generator(torch.Generator):
    def __new__(cls, device=None):
        return super().__new__(cls)


torch.Generator = Generator


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def flags():
    return {"accelerator": Accelerator(), "strategy": SingleDeviceStrategy(DEVICE)}
