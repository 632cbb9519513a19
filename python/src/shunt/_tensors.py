"""Java's tensors over torch's memory, and torch's over Java's."""

import ctypes
import weakref
from collections.abc import Callable
from functools import lru_cache

import torch

from shunt._jvm import JavaObject, java, translated

_JAVA_NAMES = {
    torch.bfloat16: "BF16",
    torch.float16: "FP16",
    torch.float32: "FP32",
    torch.float64: "FP64",
    torch.float8_e4m3fn: "E4M3",
    torch.float8_e5m2: "E5M2",
    torch.float8_e8m0fnu: "E8M0",
    torch.float4_e2m1fn_x2: "FP4X2",
    torch.bool: "BOOL",
    torch.int8: "INT8",
    torch.int16: "INT16",
    torch.int32: "INT32",
    torch.int64: "INT64",
    torch.uint8: "UINT8",
    torch.uint16: "UINT16",
    torch.uint32: "UINT32",
    torch.uint64: "UINT64",
}
_TORCH_TYPES = {name: dtype for dtype, name in _JAVA_NAMES.items()}


def java_dtype(dtype: torch.dtype) -> JavaObject:
    if dtype not in _JAVA_NAMES:
        raise ValueError(f"Shunt has no type like {dtype}; view the tensor as integers of the same size")
    return java.DType.valueOf(_JAVA_NAMES[dtype])


# PyTorch's allocator hands out the same addresses step after step, and a new Java object costs microseconds.
@lru_cache(maxsize=4096)
def wrap(address: int, dtype: torch.dtype, shape: tuple[int, ...]) -> JavaObject:
    """It holds no memory: the caller keeps that alive."""
    with translated():
        return java.Tensor.wrap(address, java_dtype(dtype), *shape)


@lru_cache(maxsize=1024)
def wrap_strided_rows(address: int, dtype: torch.dtype, shape: tuple[int, ...], stride: int) -> JavaObject:
    with translated():
        return wrap(address, dtype, (shape[0], stride)).sliceColumns(0, shape[1])


class _CudaBytes:
    def __init__(self, address: int, count: int) -> None:
        self.__cuda_array_interface__ = {"shape": (count,), "typestr": "|u1", "data": (address, False), "version": 2}


def view_of(tensor: JavaObject, device: torch.device, release: Callable[[], None] | None = None) -> torch.Tensor:
    """`release` runs once the result and all its views are gone."""
    address, count = int(tensor.address()), int(tensor.bytes())
    dtype, shape = _TORCH_TYPES[str(tensor.dtype().name())], [int(length) for length in tensor.shape()]
    owner: object
    if count == 0:
        owner = view = torch.empty(shape, dtype=dtype, device=device)
    elif device.type == "cuda":
        owner = _CudaBytes(address, count)
        view = torch.as_tensor(owner, device=device).view(dtype).view(shape)
    else:
        owner = (ctypes.c_uint8 * count).from_address(address)
        view = torch.frombuffer(owner, dtype=torch.uint8).view(dtype).view(shape)
    if release is not None:
        weakref.finalize(owner, release).atexit = False  # type: ignore[misc]
    return view
