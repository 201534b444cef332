"""A pretend accelerator. Its tensors compute on the CPU, but like a GPU's they refuse NumPy and CPU tensors."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "pretend"
aten = torch.ops.aten
MAY_MIX = {aten.copy_, aten._to_copy, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Held(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        shape = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        held = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=f"{NAME}:0", **shape)
        held.inner = inner
        return held

    def tolist(self):
        return self.inner.tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _run(func, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    held, asked = any(isinstance(each, Held) for each in tensors), kwargs.get("device")
    wanted = held if asked is None else asked.type == NAME
    if not held and not wanted:
        return func(*args, **kwargs)
    strays = [each for each in tensors if not isinstance(each, Held) and each.dim()]
    if (
        held
        and strays
        and (func.overloadpacket not in MAY_MIX or (strays[0] is args[0] and func is not aten.copy_.default))
    ):
        raise RuntimeError(f"{func} was given tensors on two devices")
    plain, options = tree_map_only(Held, lambda each: each.inner, (args, kwargs))
    result = func(*plain, **options | ({} if asked is None else {"device": torch.device("cpu")}))
    if func._schema.is_mutable and not isinstance(args[0], Held):
        return args[0]
    if func in (aten._conj.default, aten._neg_view.default):
        return Held(result.resolve_conj().resolve_neg())
    return (
        return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, Held, result)) if wanted else result
    )


class _Mode(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class _Literals(torch.overrides.TorchFunctionMode):
    """Tensors made from Python's own data, which the dispatcher does not see being made."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor and isinstance(args[0], Held):
            return torch.tensor(args[1], dtype=args[0].dtype).to(NAME)
        if func in (torch.tensor, torch.as_tensor) and NAME in str(kwargs.get("device")):
            return func(*args, **kwargs | {"device": "cpu"}).to(NAME)
        if func is torch.gru and isinstance(args[0], Held):  # away from the CPU, it would call a CUDA kernel
            assert all(isinstance(each, Held) for each in args[2])
            return tuple(each.to(NAME) for each in func(*tree_map_only(Held, Held.cpu, args)))
        if func is torch.Tensor.__getitem__ and isinstance(args[0], Held):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            return func(args[0], tuple(torch.tensor(each) if isinstance(each, list) else each for each in index))
        return func(*args, **kwargs)


@contextlib.contextmanager
def installed():
    _setup_privateuseone_for_python_backend(NAME)
    with _Mode(), _Literals(), torch.autograd.set_multithreading_enabled(False):
        yield
