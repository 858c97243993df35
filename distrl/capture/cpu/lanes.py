"""A numba type for some float32 values side by side in vector registers, with the usual arithmetic.

Numba vectorises a simple loop by itself, but cannot keep a tile of a matrix product in registers.
Memory is reached by address, and nothing here checks one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model

type Lanes = Any

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
BLOCK = 8  # The side of the squares that `transpose_block` moves.


class LanesType(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Lanes{width}")
        self.width = width


@register_model(LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(_FLOAT, lanes.width))


def _integers(values: Any) -> ir.Constant:
    return ir.Constant(ir.VectorType(_INT, len(values)), list(values))


def _spread(builder: Any, value: Any, width: int) -> Any:
    vector = ir.Constant(ir.VectorType(value.type, width), ir.Undefined)
    return builder.shuffle_vector(
        builder.insert_element(vector, value, _INT(0)), vector, _integers([0] * width)
    )


def _first(builder: Any, count: Any, width: int) -> Any:
    return builder.icmp_signed(
        "<", _integers(range(width)), _spread(builder, builder.trunc(count, _INT), width)
    )


def _call(builder: Any, name: str, result: Any, *arguments: Any, flags: Any = ()) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(
        get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments, fastmath=flags
    )


def _lanewise(emit: Callable[..., Any]) -> Any:
    """A function of lanes, among which a plain number stands for itself in every lane."""

    @intrinsic
    def function(typing: Any, *kinds: Any) -> Any:
        lanes = next(kind for kind in kinds if isinstance(kind, LanesType))

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [builder.extract_value(arguments[0], place) for place in range(len(kinds))]
            for place, kind in enumerate(kinds):
                if kind != lanes:
                    number = context.cast(builder, values[place], kind, types.float32)
                    values[place] = _spread(builder, number, lanes.width)
            return emit(builder, *values)

        return lanes(types.StarArgTuple.from_types(kinds)), build

    return function


def _builtin(name: str) -> Any:
    return _lanewise(lambda builder, x, *rest: _call(builder, f"{name}.v{x.type.count}f32", x.type, x, *rest))


def _choice(relation: str) -> Any:
    return _lanewise(lambda builder, x, y, *both: builder.select(builder.fcmp_ordered(relation, x, y), *both))


def _overload(symbol: Any, function: Any) -> None:
    @overload(symbol, inline="always")
    def _(x, y):  # type: ignore[no-untyped-def]
        if isinstance(x, LanesType) or isinstance(y, LanesType):
            return lambda x, y: function(x, y)
        return None


def _power_of_two(builder: Any, exponent: Any) -> Any:
    width = exponent.type.count
    biased = builder.add(builder.fptosi(exponent, ir.VectorType(_INT, width)), _integers([127] * width))
    return builder.bitcast(builder.shl(biased, _integers([23] * width)), exponent.type)


for _symbol, _name in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
):
    _overload(_symbol, _lanewise(lambda builder, x, y, name=_name: getattr(builder, name)(x, y)))

multiply_add, square_root, magnitude, rounded = map(_builtin, ("fmuladd", "sqrt", "fabs", "rint"))
least, greatest = _builtin("minimum"), _builtin("maximum")  # Both keep a NaN, as torch does.
power_of_two = _lanewise(_power_of_two)  # Of whole numbers from -127, which gives 0, to 128, infinity.
spread = _lanewise(lambda builder, like, number: number)
if_below, if_equal = _choice("<"), _choice("==")  # (x, y, then, otherwise)


@intrinsic(prefer_literal=True)
def zeros(typing: Any, width: Any) -> Any:
    lanes = LanesType(width.literal_value)
    return lanes(width), lambda context, *_: ir.Constant(context.get_value_type(lanes), None)


@intrinsic
def width_of(typing: Any, lanes: Any) -> Any:
    return types.int64(lanes), lambda context, *_: context.get_constant(types.int64, lanes.width)


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"vector.reduce.fadd.v{lanes.width}f32"
        return _call(builder, name, _FLOAT, _FLOAT(0), *arguments, flags=("reassoc",))

    return types.float32(lanes), build


@intrinsic
def pointer(typing: Any, address: Any, dtype: Any) -> Any:
    kind = types.CPointer(dtype.instance_type)
    return kind(types.int64, dtype), lambda context, builder, _, arguments: builder.inttoptr(
        arguments[0], context.get_value_type(kind)
    )


@intrinsic
def load(typing: Any, address: Any, count: Any, like: Any) -> Any:
    """Reads at most `count` values. The other lanes are 0."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, count, _ = arguments
        rest = ir.Constant(context.get_value_type(like), None)
        place, mask = builder.inttoptr(address, ir.PointerType()), _first(builder, count, like.width)
        return _call(builder, f"masked.load.v{like.width}f32.p0", rest.type, place, _INT(4), mask, rest)

    return like(types.int64, types.int64, like), build


@intrinsic
def store(typing: Any, address: Any, count: Any, lanes: Any) -> Any:
    """Writes at most `count` values."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, count, values = arguments
        place, mask = builder.inttoptr(address, ir.PointerType()), _first(builder, count, lanes.width)
        _call(builder, f"masked.store.v{lanes.width}f32.p0", ir.VoidType(), values, place, _INT(4), mask)

    return types.void(types.int64, types.int64, lanes), build


@intrinsic
def transpose_block(typing: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def rows_at(address: Any, stride: Any) -> list[Any]:
            addresses = [builder.add(address, builder.mul(stride, stride.type(row))) for row in range(BLOCK)]
            return [builder.inttoptr(row, ir.VectorType(_FLOAT, BLOCK).as_pointer()) for row in addresses]

        half = BLOCK // 2
        zips = [_integers([start + n // 2 + BLOCK * (n % 2) for n in range(BLOCK)]) for start in (0, half)]
        rows = [builder.load(place, align=4) for place in rows_at(*arguments[:2])]
        for _ in range(3):  # Three perfect shuffles of 64 values transpose them.
            rows = [
                builder.shuffle_vector(rows[n], rows[n + half], order) for n in range(half) for order in zips
            ]
        for row, place in zip(rows, rows_at(*arguments[2:]), strict=True):
            builder.store(row, place, align=4)

    return types.void(*[types.int64] * 4), build
