"""Sixteen floats held in vector registers, for compiled code only.

numba vectorises long loops by itself. Ours run over a dozen styles, and would go through memory one float at a time.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, Self, cast

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from squadsense_models.styles.arrays import Singles

LANES = 16
"""The rows of a matrix given to `load` or `store` are a multiple of this long."""


class Lanes(Protocol):
    def __add__(self, other: Self) -> Self: ...

    def __mul__(self, other: Self) -> Self: ...


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")
_MATRIX = types.Array(types.float32, 2, "C")
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
register_model(_LanesType)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, _VECTOR))


def _address(context: Any, builder: Any, matrix: Any, row: Any, lane: Any) -> Any:
    array = context.make_array(_MATRIX)(context, builder, matrix)
    at = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), lane)
    return builder.bitcast(builder.gep(array.data, [at]), _VECTOR.as_pointer())


def _load(_: Any, matrix: Any, row: Any, lane: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, *arguments), typ=_VECTOR, align=4)

    return _LANES(_MATRIX, types.intp, types.intp), generate


def _store(_: Any, matrix: Any, row: Any, lane: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, *arguments[:3]), align=4)

    return types.void(_MATRIX, types.intp, types.intp, _LANES), generate


def _each(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        first = builder.insert_element(_VECTOR(None), arguments[0], word(0))
        return builder.shuffle_vector(first, first, ir.VectorType(word, LANES)(None))

    return _LANES(types.float32), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])

    apply: Any = intrinsic(lambda _, a, b: (_LANES(_LANES, _LANES), generate))
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_define(operator.add, "fadd")
_define(operator.mul, "fmul")

load = cast(Callable[[Singles, int, int], Lanes], intrinsic(_load))
"""`load(matrix, row, lane)` is `matrix[row, lane : lane + LANES]`."""
store = cast(Callable[[Singles, int, int, Lanes], None], intrinsic(_store))
"""`store(matrix, row, lane, lanes)` assigns to the same."""
each = cast(Callable[[float], Lanes], intrinsic(_each))
"""One number in every lane."""
