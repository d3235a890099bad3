"""What generated statements and plain loops mean under Numba.

Calls to the C library's exp and log would keep a loop from being vectorised, so they are written out here without
branches. They are within 2 ulp, and right for infinities, NaN, zero and subnormals.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numba
import numpy as np
from llvmlite.ir import FunctionType
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import arctan, cos, floor, inf, nan, sin, sqrt  # noqa: F401

from thetahat.kernels.arrays import GAUSS_NODES, GAUSS_WEIGHTS  # noqa: F401

if TYPE_CHECKING:
    from llvmlite.ir import IRBuilder, Value
    from numba.core.base import BaseContext
    from numba.core.typing import Signature

unsigned = np.uint64  # an index that cannot be negative needs no wraparound check
inline = numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"}, no_cpython_wrapper=True)

ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32  # short enough that its product with an exponent is exact
LN2_LOW = 1.9082149292705877e-10
EXP_SERIES = tuple(1 / math.factorial(i) for i in range(2, 14))
ATANH_SERIES = tuple(2 / (2 * i + 1) for i in range(1, 11))
SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


# An intrinsic is called with the types of its arguments. It returns its signature, and a function that emits its code.


@intrinsic
def where(
    typing: object, condition: types.Type, then: types.Type, otherwise: types.Type
) -> tuple[Signature, Callable[..., Value]]:
    """Choose between two values without a branch."""
    signature = types.float64(types.boolean, types.float64, types.float64)
    return signature, lambda context, builder, _, args: builder.select(*args)


@intrinsic
def accumulate(typing: object, total: types.Type, value: types.Type) -> tuple[Signature, Callable[..., Value]]:
    """Add a value to a total. It is the one addition that the compiler may reorder, to use vector lanes."""
    signature = types.float64(types.float64, types.float64)
    return signature, lambda context, builder, _, args: builder.fadd(*args, flags=("reassoc", "contract"))


@intrinsic
def polynomial(typing: object, x: types.Type, coefficients: types.Type) -> tuple[Signature, Callable[..., Value]]:
    """Return Σ coefficients[i]·xⁱ, by Horner's rule in x², unrolled."""

    def horner(context: BaseContext, builder: IRBuilder, signature: Signature, args: list[Value]) -> Value:
        def in_square(powers: range) -> Value:
            value = builder.extract_value(args[1], powers[-1])
            for power in powers[-2::-1]:
                value = multiply_add(value, square, builder.extract_value(args[1], power))
            return value

        def multiply_add(a: Value, b: Value, c: Value) -> Value:
            return builder.fadd(builder.fmul(a, b, flags=("contract",)), c, flags=("contract",))

        # Odd and even powers form two chains, which halves the wait for one result.
        square, powers = builder.fmul(args[0], args[0]), range(len(coefficients))
        return multiply_add(in_square(powers[1::2]), args[0], in_square(powers[::2]))

    return types.float64(types.float64, coefficients), horner


def _reinterpret(source: types.Type, target: types.Type) -> Callable:
    """Return an intrinsic that reads the bits of one type as another."""

    def cast(context: BaseContext, builder: IRBuilder, signature: Signature, args: list[Value]) -> Value:
        return builder.bitcast(args[0], context.get_value_type(target))

    return intrinsic(lambda typing, value: (target(source), cast))


_bits, _from_bits = _reinterpret(types.float64, types.int64), _reinterpret(types.int64, types.float64)


@intrinsic
def _pointer(typing: object, address: types.Type) -> tuple[Signature, Callable[..., Value]]:
    return types.voidptr(types.int64), lambda context, builder, _, args: builder.inttoptr(args[0], cgutils.voidptr_t)


@inline
def array_at(address: int, shape: int | tuple[int, ...], dtype: np.dtype | type) -> np.ndarray:
    """Return the contiguous array that lies at an address."""
    return numba.carray(_pointer(address), shape, dtype)


@intrinsic
def count_at(typing: object, address: types.Type) -> tuple[Signature, Callable[..., Value]]:
    """Add 1 to the integer at an address, whatever other threads do, and return what it was."""

    def add(context: BaseContext, builder: IRBuilder, signature: Signature, args: list[Value]) -> Value:
        return builder.atomic_rmw(
            "add", builder.inttoptr(args[0], args[0].type.as_pointer()), args[0].type(1), "monotonic"
        )

    return types.int64(types.int64), add


@intrinsic
def call_at(
    typing: object, address: types.Type, first: types.Type, second: types.Type, count: types.Type
) -> tuple[Signature, Callable[..., Value]]:
    """Call the C function at an address, with the addresses of two arrays and a count."""

    def call(context: BaseContext, builder: IRBuilder, signature: Signature, args: list[Value]) -> Value:
        integer = args[0].type
        arrays = [context.make_array(signature.args[at])(context, builder, args[at]) for at in (1, 2)]
        function = builder.inttoptr(args[0], FunctionType(integer, [integer] * 3).as_pointer())
        return builder.call(function, [*(builder.ptrtoint(array.data, integer) for array in arrays), args[3]])

    return types.int64(types.int64, first, second, types.int64), call


@inline
def terms(count: float, depth: int) -> range:
    return range(int(count))


@inline
def times(a: float, b: float) -> float:
    return where((a == 0) | (b == 0), 0.0, a * b)


@inline
def _split_exp(x: float) -> tuple[float, float, float]:
    """Return the parts of eˣ = (1 + fraction)·first·second, by Cody and Waite's reduction x = k·log 2 + r.

    Two powers of 2 reach the subnormals and infinity, which one cannot.
    """
    x = where(x > 710.0, 710.0, where(x < -746.0, -746.0, x))
    shifted = x * (1 / math.log(2)) + ROUNDER
    k = shifted - ROUNDER
    r = (x - k * LN2_HIGH) - k * LN2_LOW
    exponents = (_bits(shifted) + 2046) & 0xFFF
    half = exponents >> 1
    return r + r * r * polynomial(r, EXP_SERIES), _from_bits(half << 52), _from_bits((exponents - half) << 52)


@inline
def exp(x: float) -> float:
    fraction, first, second = _split_exp(x)
    return (first + first * fraction) * second


@inline
def expm1(x: float) -> float:
    fraction, first, second = _split_exp(x)
    power = first * second
    return where(x > 40.0, (first + first * fraction) * second, power * fraction + (power - 1))


@inline
def _log_plus(x: float, correction: float) -> float:
    """Return log(x) + correction, from the exponent of x and the series of 2·atanh for the rest."""
    subnormal = x < 2.0**-1022
    bits = _bits(where(subnormal, x * 2.0**54, x)) - SQRT_HALF_BITS
    exponent = ((bits + (1024 << 52)) >> 52) & 0xFFF
    k = _from_bits(exponent + _bits(ROUNDER)) - where(subnormal, ROUNDER + 1024 + 54, ROUNDER + 1024)
    f = _from_bits((bits & ((1 << 52) - 1)) + SQRT_HALF_BITS) - 1  # x = 2ᵏ·(1 + f), with 1 + f in [√½, √2)
    s = f / (2 + f)
    square, half_f2 = s * s, 0.5 * f * f
    small = s * (half_f2 + square * polynomial(square, ATANH_SERIES)) + (k * LN2_LOW + correction)
    value = k * LN2_HIGH + (f - (half_f2 - small))
    return where(x > 0, where(x < inf, value, x), where(x == 0, -inf, nan))


@inline
def log(x: float) -> float:
    return _log_plus(x, 0.0)


@inline
def log1p(x: float) -> float:
    """Return log(1 + x), adding back what rounding took from 1 + x."""
    rounded = 1 + x
    return _log_plus(rounded, (x - (rounded - 1)) / rounded)


@inline
def dot(a: np.ndarray, b: np.ndarray, begin: int, end: int) -> float:
    total = 0.0
    for i in range(unsigned(begin), unsigned(end)):
        total = accumulate(total, a[i] * b[i])
    return total


@inline
def add_multiple(target: np.ndarray, factor: float, source: np.ndarray, begin: int, end: int) -> None:
    for i in range(unsigned(begin), unsigned(end)):
        target[i] += factor * source[i]


@inline
def add_products(
    square: np.ndarray, z: np.ndarray, bounds: tuple[int, ...], weights: np.ndarray, begin: int, end: int
) -> None:
    """Do what `arrays.add_products` does, three rows by three at a time, so that nine sums stay in registers.

    BLAS is slower on so few columns.
    """
    top, bottom, left, right = bounds
    if bottom - top == 1 and right - left == 1:
        total = 0.0
        for r in range(unsigned(begin), unsigned(end)):
            total = accumulate(total, z[top, r] * weights[r] * z[left, r])
        square[top, left] += total
        return
    for i in range(top, bottom, 3):
        i1, i2 = min(i + 1, bottom - 1), min(i + 2, bottom - 1)
        for j in range(left, min(right, i + 3), 3):
            j1, j2 = min(j + 1, right - 1), min(j + 2, right - 1)
            a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = 0.0
            for r in range(unsigned(begin), unsigned(end)):
                a, b, c = z[i, r] * weights[r], z[i1, r] * weights[r], z[i2, r] * weights[r]
                a0, b0, c0 = accumulate(a0, a * z[j, r]), accumulate(b0, b * z[j, r]), accumulate(c0, c * z[j, r])
                a1, b1, c1 = accumulate(a1, a * z[j1, r]), accumulate(b1, b * z[j1, r]), accumulate(c1, c * z[j1, r])
                a2, b2, c2 = accumulate(a2, a * z[j2, r]), accumulate(b2, b * z[j2, r]), accumulate(c2, c * z[j2, r])
            tile = ((a0, a1, a2), (b0, b1, b2), (c0, c1, c2))
            for di in range(i2 - i + 1):
                for dj in range(j2 - j + 1):
                    square[i + di, j + dj] += tile[di][dj]
