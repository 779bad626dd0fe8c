"""A CUDA device that computes on the CPU, and refuses what a real one refuses.

It finds tensors on the wrong device. It says nothing of kernels, bf16 or NCCL.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock
from weakref import WeakSet

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA = torch.device("cuda")
# These may take a CPU tensor beside a CUDA one: as the source, or as indices.
_MAY_MIX = {"copy_", "index", "index_put", "index_put_", "_index_put_impl_"}


class FakeCuda:
    def __init__(self):
        self._storages = WeakSet()
        # The names of the operators that ran on each device.
        self.operators = {"cpu": set(), "cuda": set()}

    def holds(self, tensor):
        return isinstance(tensor, torch.Tensor) and tensor.untyped_storage() in self._storages

    def take(self, value, is_taken=True):
        for tensor in tree_leaves(value):
            if isinstance(tensor, torch.Tensor):
                change = self._storages.add if is_taken else self._storages.discard
                change(tensor.untyped_storage())
        return value


def _kind(value):
    """Returns "cpu" or "cuda" if the value names a device."""
    is_device = isinstance(value, torch.device) or (type(value) is str and value in ("cpu", "cuda"))
    return torch.device(value).type if is_device and str(value) != "meta" else None


class _Calls(TorchFunctionMode):
    """Follows the calls that name a device, or ask for one."""

    def __init__(self, cuda):
        super().__init__()
        self._cuda = cuda

    def __torch_function__(self, function, types, args=(), kwargs=None):
        cuda, kwargs, name = self._cuda, kwargs or {}, function.__name__
        is_there = bool(args) and cuda.holds(args[0])
        if name == "__get__" and is_there:
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            return answers.get(function.__self__.__name__) or (
                False if function.__self__.__name__ == "is_cpu" else function(*args)
            )
        if name in ("numpy", "__array__") and is_there:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "pin_memory":
            return args[0]
        kinds = [_kind(each) for each in (*args[1:], kwargs.get("device"))]
        wanted = "cpu" if name == "cpu" else next(filter(None, kinds), None)
        if not wanted or name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        args, kwargs = tree_map(lambda each: "cpu" if _kind(each) else each, (args, kwargs))
        result = function(*args, **kwargs)
        if name in ("to", "cpu") and is_there != (wanted == "cuda"):
            result = result.clone()
        return cuda.take(result, wanted == "cuda")


class _Operators(TorchDispatchMode):
    """Checks each operator's inputs, in the backward pass too, and places its outputs."""

    def __init__(self, cuda):
        super().__init__()
        self._cuda = cuda

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        cuda, name = self._cuda, operator.__name__.partition(".")[0]
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        is_there = any(map(cuda.holds, tensors))
        if name in _MAY_MIX:
            if name != "copy_" and is_there and not cuda.holds(args[0]):
                raise RuntimeError(f"{name}: CUDA indices into a CPU tensor")
            is_there = cuda.holds(args[0])
        elif is_there and any(each.ndim and not cuda.holds(each) for each in tensors):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        cuda.operators["cuda" if is_there else "cpu"].add(name)
        result = operator(*args, **kwargs or {})
        return cuda.take(result) if is_there else result


@contextmanager
def fake_cuda():
    cuda = FakeCuda()
    with ExitStack() as stack:
        stack.enter_context(mock.patch("torch.version.cuda", "fake"))
        stack.enter_context(mock.patch("torch.cuda.is_available", return_value=True))
        stack.enter_context(mock.patch("torch.cuda.is_bf16_supported", return_value=False))
        stack.enter_context(_Operators(cuda))
        stack.enter_context(_Calls(cuda))
        yield cuda
