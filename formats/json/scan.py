"""What the JSON kernels read text with: one, eight or sixteen bytes at a step.

These are emitted in place, so a call costs no reference counts. Each checks its own bounds, and
reads zeros past the end of the array.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

QUOTE, BACKSLASH, COMMA, COLON, SPACE = b'"\\,: '
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
PLUS, MINUS, POINT, ZERO, NINE = b"+-.09"
LETTER_E, LETTER_F, LETTER_N, LETTER_T, LETTER_U, LETTER_Z = b"efntuz"
#: The bit that makes an ASCII letter lower case.
LOWER = 0x20

#: An offset as the 64-bit integer that kernels count in. Their `int` would leave it 32 bits wide.
wide = cast(Callable[[Any], int], np.int64)

_INDEX = ir.IntType(64)
_LANES = 16
_ROWS_AHEAD = 12
_VECTOR = ir.VectorType(ir.IntType(8), _LANES)


def _load(builder: Any, array: Any, at: Any, kind: ir.Type, width: int) -> Any:
    left = builder.sub(array.nitems, at)
    inside = builder.icmp_unsigned("<", at, array.nitems)
    whole = builder.and_(inside, builder.icmp_signed(">=", left, _INDEX(width)))
    loaded = cgutils.alloca_once(builder, kind)
    with builder.if_else(whole, likely=True) as (directly, padded):
        with directly:
            address = builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer())
            builder.store(builder.load(address, align=1), loaded)
        with padded:
            tail = cgutils.alloca_once(builder, kind)
            builder.store(kind(None), tail)
            cgutils.raw_memcpy(
                builder,
                builder.bitcast(tail, array.data.type),
                builder.gep(array.data, [at]),
                builder.select(inside, left, _INDEX(0)),
                1,
            )
            builder.store(builder.load(tail), loaded)
    return builder.load(loaded)


def _reader(body: Callable[[Any, Any, Any, Any], Any]) -> Callable[[Any, int, int], int]:
    """Make `function(data, at, end)`, for kernels only, from what emits its instructions."""

    def declare(_typing: Any, data: Any, at: Any, end: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            array = context.make_array(signature.args[0])(context, builder, args[0])
            return body(builder, array, args[1], args[2])

        return numba.int64(data, numba.int64, numba.int64), emit

    return cast(Callable[[Any, int, int], int], intrinsic(declare))


def _least(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.icmp_unsigned("<", left, right), left, right)


@_reader
def byte_at(builder: Any, array: Any, at: Any, end: Any) -> Any:
    """The byte at `at`, or 0 from `end` on."""
    byte = cgutils.alloca_once_value(builder, _INDEX(0))
    inside = builder.icmp_unsigned("<", at, _least(builder, end, array.nitems))
    with builder.if_then(inside, likely=True):
        builder.store(builder.zext(builder.load(builder.gep(array.data, [at])), _INDEX), byte)
    return builder.load(byte)


@_reader
def word_at(builder: Any, array: Any, at: Any, end: Any) -> Any:
    """Up to eight bytes from `at` to `end`, as a little-endian integer."""
    size = builder.sub(end, at)
    mask = builder.not_(builder.shl(_INDEX(-1), builder.mul(size, _INDEX(8))))
    mask = builder.select(builder.icmp_unsigned("<", size, _INDEX(8)), mask, _INDEX(-1))
    return builder.and_(_load(builder, array, at, _INDEX, 8), mask)


@intrinsic
def _same_bytes(_typing: Any, left: Any, at: Any, right: Any, start: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size, inside, addresses = args[4], cgutils.true_bit, []
        for index in (0, 2):
            array = context.make_array(signature.args[index])(context, builder, args[index])
            room = builder.sub(array.nitems, args[index + 1])
            inside = builder.and_(inside, builder.icmp_unsigned("<=", room, array.nitems))
            inside = builder.and_(inside, builder.icmp_unsigned("<=", size, room))
            addresses.append(builder.gep(array.data, [args[index + 1]]))
        kind = ir.FunctionType(cgutils.int32_t, [addresses[0].type, addresses[1].type, _INDEX])
        memcmp = cgutils.get_or_insert_function(builder.module, kind, "memcmp")
        order = builder.call(memcmp, [*addresses, builder.select(inside, size, _INDEX(0))])
        return builder.and_(inside, cgutils.is_null(builder, order))

    return numba.boolean(left, numba.int64, right, numba.int64, numba.int64), emit


#: `same_bytes(left, at, right, start, size)`: whether two runs are in bounds and equal.
same_bytes = cast(Callable[[Any, int, Any, int, int], bool], _same_bytes)


@intrinsic
def _prefetch(_typing: Any, data: Any, starts: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        text, places = (
            context.make_array(signature.args[n])(context, builder, args[n]) for n in (0, 1)
        )
        later, word = builder.add(args[2], _INDEX(_ROWS_AHEAD)), cgutils.int32_t
        with builder.if_then(builder.icmp_unsigned("<", later, places.nitems), likely=True):
            place = cgutils.get_item_pointer(context, builder, starts, places, [later])
            address = builder.gep(text.data, [builder.load(place)])
            kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
            hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
            builder.call(hint, [address, word(0), word(3), word(1)])  # Read data, and keep it.

    return numba.void(data, starts, numba.int64), emit


#: `prefetch(data, starts, row)`: ask for a later row's text, as a column's values lie far apart.
prefetch = cast(Callable[[Any, Any, int], None], _prefetch)


def _finder(wanted: bytes, below: int = 0) -> Callable[[Any, int, int], int]:
    """A reader of the first index, or `end`, whose byte is in `wanted` or less than `below`."""

    def body(builder: Any, array: Any, start: Any, end: Any) -> Any:
        cursor = cgutils.alloca_once_value(builder, start)
        step, onward, hit, done = (builder.append_basic_block() for _ in range(4))
        builder.branch(step)
        builder.position_at_end(step)
        at = builder.load(cursor)
        lanes = _load(builder, array, at, _VECTOR, _LANES)
        found = builder.icmp_unsigned("<", lanes, _VECTOR([below] * _LANES))
        for byte in wanted:
            found = builder.or_(found, builder.icmp_unsigned("==", lanes, _VECTOR([byte] * _LANES)))
        bits = builder.zext(builder.bitcast(found, ir.IntType(_LANES)), _INDEX)
        builder.cbranch(builder.icmp_unsigned("!=", bits, _INDEX(0)), hit, onward)
        builder.position_at_end(onward)
        following = builder.add(at, _INDEX(_LANES))
        builder.store(following, cursor)
        builder.cbranch(builder.icmp_signed("<", following, end), step, done)
        builder.position_at_end(hit)
        builder.store(builder.add(at, builder.cttz(bits, cgutils.true_bit)), cursor)
        builder.branch(done)
        builder.position_at_end(done)
        return _least(builder, builder.load(cursor), end)

    return _reader(body)


#: The next byte that cannot stand for itself in a string.
find_special = _finder(b'"\\', below=SPACE)
find_quote_or_escape = _finder(b'"\\')
find_quote_or_bracket = _finder(b'"{}[]')
find_scalar_end = _finder(b",}]")
find_line_feed = _finder(b"\n")
find_line_end = _finder(b"\n\r")
