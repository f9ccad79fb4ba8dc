"""Lends libkvyard the memory of buffers and torch tensors, without copying it."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import POINTER, c_int, c_ssize_t, c_uint32, c_void_p
from dataclasses import dataclass
from typing import Any

from kvyard import _library


class _View(ctypes.Structure):
    """Py_buffer, of the stable ABI. ctypes' own from_buffer() refuses read-only memory."""

    _fields_ = [
        ("buf", c_void_p),
        ("obj", c_void_p),
        ("len", c_ssize_t),
        ("itemsize", c_ssize_t),
        ("readonly", c_int),
        ("ndim", c_int),
        ("rest", c_void_p * 5),
    ]


@dataclass(frozen=True)
class Paged:
    """In place of buffers: blocks that lie in an engine's pages, which one kernel copies.

    The planes are CUDA tensors of one shape and stride, whose first axis numbers contiguous pages.
    """

    planes: Sequence[Any]
    table: Sequence[int]
    pages_per_block: int

    def describe(self) -> _library.Pages:
        first = self.planes[0]
        return _library.Pages(
            planes=(c_void_p * len(self.planes))(*(plane.data_ptr() for plane in self.planes)),
            plane_count=len(self.planes),
            page_count=len(first),
            page_size=first[0].nbytes,
            page_stride=first.stride(0) * first.element_size(),
            pages_per_block=self.pages_per_block,
            table=(c_uint32 * len(self.table))(*self.table),
        )


_C_CONTIGUOUS = 0x38
_acquire = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, POINTER(_View), c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release = ctypes.PYFUNCTYPE(None, POINTER(_View))(("PyBuffer_Release", ctypes.pythonapi))


def _lend_buffer(block: _library.Block, buffer: object, writable: bool, loans: ExitStack) -> None:
    view = _View()
    try:
        _acquire(buffer, view, _C_CONTIGUOUS)
    except BufferError as error:
        raise ValueError(f"a buffer must be contiguous: {error}") from None
    loans.callback(_release, view)
    if writable and view.readonly:
        raise ValueError(f"cannot get into a read-only {type(buffer).__name__}")
    block.data, block.size = view.buf, view.len


def _lend_tensor(block: _library.Block, tensor: Any) -> None:
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"a tensor must be on the CPU or a CUDA device, not on {tensor.device}")
    if not tensor.is_contiguous():
        raise ValueError("a tensor must be contiguous; see Tensor.contiguous()")
    if tensor.is_cuda and not _library.HAS_CUDA:
        raise ValueError("kvyard was built without CUDA; install it again where nvcc is on PATH")
    block.data, block.size = tensor.data_ptr(), tensor.nbytes


@contextmanager
def _on_device(device: Any, pages: _library.Pages | None) -> Iterator[_library.GpuMemory]:
    cuda = sys.modules["torch"].cuda
    with cuda.device(device):
        pointer = None if pages is None else ctypes.pointer(pages)
        yield _library.GpuMemory(cuda.current_stream().cuda_stream, pointer)


@contextmanager
def lend(
    chain: "ctypes.Array[_library.Block]", buffers: Sequence[Any] | Paged, writable: bool
) -> Iterator[_library.GpuMemory | None]:
    """Points each block at its buffer. For CUDA tensors, yields their device's current stream."""
    if isinstance(buffers, Paged):
        if len(buffers.table) != len(chain) * buffers.pages_per_block:
            raise ValueError(f"there are {len(chain)} prefixes but {len(buffers.table)} pages")
        with _on_device(buffers.planes[0].device, buffers.describe()) as memory:
            yield memory
        return
    # Whoever has a tensor has imported torch.
    torch = sys.modules.get("torch")
    held = list(buffers)
    if len(held) != len(chain):
        raise ValueError(f"there are {len(chain)} prefixes but {len(held)} buffers")
    with ExitStack() as loans:
        devices = set()
        for block, buffer in zip(chain, held, strict=True):
            if torch and isinstance(buffer, torch.Tensor):
                _lend_tensor(block, buffer)
                devices.add(buffer.device if buffer.is_cuda else None)
            else:
                _lend_buffer(block, buffer, writable, loans)
                devices.add(None)
        if len(devices) > 1:
            raise ValueError("the buffers of one call must all be on one device")
        device = devices.pop() if devices else None
        yield None if device is None else loans.enter_context(_on_device(device, None))
