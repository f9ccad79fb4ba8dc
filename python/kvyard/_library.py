"""The bundled libkvyard, as include/kvyard/kvyard.h declares it."""

import ctypes
import json
from ctypes import POINTER, c_char_p, c_size_t, c_uint, c_uint8, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

MAX_BLOCK_BYTES = 256 << 20
MAX_BLOCK_PAGES = 65536
MAX_CHAIN = 16384
MAX_WAIT_MS = 3_600_000
PUT_DURABLE = 1

_PACKAGE = Path(__file__).parent
HAS_CUDA: bool = json.loads((_PACKAGE / "build.json").read_text())["cuda"]

IdentityFields = c_char_p * 13


class Prefix(ctypes.Structure):
    _fields_ = [("bytes", c_uint8 * 32)]


class Block(ctypes.Structure):
    _fields_ = [
        ("prefix", Prefix),
        ("generation", c_uint64),
        ("data", c_void_p),
        ("size", c_size_t),
    ]


class Call(ctypes.Structure):
    _fields_ = [
        ("timeout_ms", c_uint32),
        ("cancel", c_void_p),
        ("api_key", c_char_p),
        ("lease_ms", c_uint32),
    ]


class Pages(ctypes.Structure):
    _fields_ = [
        ("planes", POINTER(c_void_p)),
        ("plane_count", c_size_t),
        ("page_count", c_size_t),
        ("page_size", c_size_t),
        ("page_stride", c_size_t),
        ("pages_per_block", c_size_t),
        ("table", POINTER(c_uint32)),
    ]


class GpuMemory(ctypes.Structure):
    _fields_ = [("stream", c_void_p), ("pages", POINTER(Pages))]


_releasing_gil = ctypes.CDLL(str(_PACKAGE / "libkvyard.so"))
# For a call so short that winning the GIL back would take far longer.
_holding_gil = ctypes.PyDLL(str(_PACKAGE / "libkvyard.so"))


def _declare(function: Any, result: Any, *arguments: Any) -> Any:
    function.restype, function.argtypes = result, arguments
    return function


_STATUS = ctypes.c_int
_SCOPE = (c_void_p, POINTER(Call), IdentityFields)
_CHAIN = (POINTER(Block), c_size_t)
_PUT = (*_SCOPE, POINTER(Prefix), *_CHAIN, c_uint)
_COUNT = POINTER(c_size_t)
_GPU = POINTER(GpuMemory)

prefix_extend = _declare(
    _holding_gil.kvy_prefix_extend, Prefix, POINTER(Prefix), c_void_p, c_size_t
)
open_client = _declare(_releasing_gil.kvy_open, _STATUS, c_char_p, c_char_p, POINTER(c_void_p))
close_client = _declare(_releasing_gil.kvy_close, None, c_void_p)
set_ca = _declare(_releasing_gil.kvy_set_ca, _STATUS, c_void_p, c_char_p)
last_error = _declare(_releasing_gil.kvy_last_error, c_size_t, c_void_p, c_char_p, c_size_t)
lookup = _declare(_releasing_gil.kvy_lookup, _STATUS, *_SCOPE, *_CHAIN, _COUNT)
get = _declare(_releasing_gil.kvy_get, _STATUS, *_SCOPE, *_CHAIN, _COUNT)
get_gpu = _declare(_releasing_gil.kvy_get_gpu, _STATUS, *_SCOPE, *_CHAIN, _GPU, _COUNT)
put = _declare(_releasing_gil.kvy_put, _STATUS, *_PUT, _COUNT)
put_gpu = _declare(_releasing_gil.kvy_put_gpu, _STATUS, *_PUT, _GPU, _COUNT)
invalidate = _declare(_releasing_gil.kvy_invalidate, _STATUS, *_SCOPE, *_CHAIN)
