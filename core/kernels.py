"""What compiled per-record loops share: their decorator, and views of Arrow's buffers."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Int32s: TypeAlias = NDArray[np.int32]
Int64s: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a loop on first use, with bounds checks, to run without the GIL.

    The compiled code is cached on disk until the function's own file changes. After editing a
    kernel that another file's kernels call, delete that file's `__pycache__` too.
    """
    compiled = numba.njit(nogil=True, boundscheck=True)(function)
    with suppress(RuntimeError):  # No folder is writable: each process compiles for itself.
        compiled.enable_caching()
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A small helper of kernels. It cannot allocate, and so pays no reference counts for arrays."""
    options: dict[str, Any] = {"forceinline": True, "boundscheck": True, "_nrt": False}
    return cast(Function, numba.njit(**options)(function))


@intrinsic
def _memmove(_typing: Any, target: Any, at: Any, source: Any, start: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(index: int) -> Any:
            array = context.make_array(signature.args[index])(context, builder, args[index])
            return builder.gep(array.data, [args[index + 1]])

        numba.core.cgutils.raw_memmove(
            builder, address(0), address(2), args[4], ir.Constant(args[4].type, 1)
        )

    return numba.void(target, numba.int64, source, numba.int64, numba.int64), emit


@inlined
def copy_bytes(target: Bytes, at: int, source: Bytes, start: int, size: int) -> int:
    """Copy between contiguous arrays with one bounds check, and return the offset after it."""
    if size < 0 or at < 0 or start < 0 or at + size > len(target) or start + size > len(source):
        raise IndexError("copy out of bounds")
    _memmove(target, at, source, start, size)  # type: ignore[call-arg]
    return at + size


def readonly(data: Any, dtype: type[np.generic] = np.uint8) -> NDArray[Any]:
    """View a buffer as an array. Always read-only, so that a kernel compiles for one type."""
    return np.frombuffer(memoryview(data).toreadonly(), dtype)


def spans(column: pa.Array) -> tuple[Bytes, Int32s, Flags]:
    """A binary, string or JSON column as (data, offsets, valid). Row i is at offsets[i : i + 2]."""
    _, offsets, data = column.buffers()
    bounds = readonly(offsets, np.int32)[column.offset : column.offset + len(column) + 1]
    if column.null_count:
        valid = column.is_valid().to_numpy(zero_copy_only=False)
    else:
        valid = np.ones(len(column), np.bool_)
    return readonly(data or b""), bounds, valid


def column_of(kind: pa.DataType, data: Bytes, offsets: Int32s, valid: Flags) -> pa.Array:
    """The reverse of `spans`. No bytes are copied or checked."""
    bitmap = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(valid), buffers)
