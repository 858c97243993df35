"""What a program's instructions mean. Each value of a result is computed by one thread in a fixed order,
so the number of threads never changes it."""

import math
from enum import IntEnum, auto
from functools import partial
from typing import Any

import numba
import numpy as np
import torch

from distrl.capture.cpu.lanes import (
    BLOCK,
    Lanes,
    greatest,
    if_below,
    if_equal,
    least,
    load,
    magnitude,
    multiply_add,
    pointer,
    power_of_two,
    rounded,
    spread,
    square_root,
    store,
    total,
    transpose_block,
    width_of,
    zeros,
)
from distrl.core.jit_cache import make_cached_jit

type Record = Any

# A tile of a product, `TILE_ROWS` by `WIDE`, takes three quarters of the vector registers.
NARROW, WIDE = (16, 64) if torch.backends.cpu.get_cpu_capability() == "AVX512" else (8, 16)
TILE_ROWS = 6

OPERANDS = ("out", "a", "b", "c", "d", "e", "f")
_OPERAND = np.dtype([("address", np.int64), ("down", np.int64), ("across", np.int64)])  # Strides in bytes.
INSTRUCTION = np.dtype(
    [(name, np.int64) for name in ("kind", "rows", "columns", "depth", "shared")]
    + [(name, _OPERAND) for name in OPERANDS]
)


class Kind(IntEnum):
    PRODUCT = auto()  # a @ b + c
    PRODUCT_RELU = auto()
    PRODUCT_RELU_SLOPE = auto()  # It is 0 unless d is positive.
    ROW_DOTS = auto()  # Each row's sum of a × b.
    REARRANGE = auto()  # A copy of values that do not lie side by side.
    ADAM = auto()
    FROM_BOOL = auto()
    TO_BOOL = auto()
    # The others work value by value; see `_formula`.
    COPY = auto()
    ADD_PRODUCT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    CLAMP = auto()
    COMPARE = auto()
    WHERE = auto()
    RELU = auto()
    RELU_SLOPE = auto()
    LERP = auto()
    SQUARE_ROOT = auto()
    EXP = auto()
    TANH = auto()
    TANH_SLOPE = auto()
    SOFTPLUS = auto()
    SOFTPLUS_SLOPE = auto()


_helper = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
_inlined = numba.njit(
    error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, forceinline=True
)


@_helper
def _execute(instruction: Record, thread: int, threads: int) -> None:
    rows, columns = (0, instruction.rows), (0, instruction.columns)
    if instruction.rows > 1 or instruction.kind == Kind.ROW_DOTS:
        rows = _share(instruction.rows, BLOCK if instruction.kind == Kind.REARRANGE else 2, thread, threads)
    else:
        columns = _share(instruction.columns, WIDE, thread, threads)
    if Kind.PRODUCT <= instruction.kind <= Kind.PRODUCT_RELU_SLOPE:
        for column in range(columns[0], columns[1], WIDE):
            if instruction.columns - column <= NARROW:
                _product(instruction, rows, column, zeros(NARROW))
            else:
                _product(instruction, rows, column, zeros(WIDE))
    elif instruction.kind == Kind.ROW_DOTS:
        _row_dots(instruction, rows, zeros(NARROW))
    elif instruction.kind == Kind.REARRANGE:
        _rearrange(instruction, rows, columns)
    elif instruction.kind == Kind.ADAM:
        _adam(instruction, columns, zeros(NARROW))
    elif instruction.kind == Kind.FROM_BOOL or instruction.kind == Kind.TO_BOOL:
        _convert(instruction, columns)
    elif instruction.columns <= NARROW:
        _map(instruction, rows, columns, zeros(NARROW))
    else:
        _map(instruction, rows, columns, zeros(WIDE))


@_inlined
def _share(count: int, multiple: int, thread: int, threads: int) -> tuple[int, int]:
    size = -(-count // (threads * multiple)) * multiple
    return min(count, thread * size), min(count, (thread + 1) * size)


@_inlined
def _number(address: int) -> float:
    return pointer(address, np.float32)[0]


@_inlined
def _at(operand: Record, row: int, column: int) -> int:
    return operand.address + row * operand.down + column * operand.across


@_inlined
def _read(operand: Record, row: int, column: int, count: int, like: Lanes) -> Lanes:
    """Values that lie side by side, or one that is broadcast along its row."""
    address = _at(operand, row, column)
    return load(address, count, like) if operand.across else spread(like, _number(address))


@_helper
def _product(instruction: Record, rows: tuple[int, int], column: int, like: Lanes) -> None:
    a, b, c = instruction.a, instruction.b, instruction.c
    count, last = instruction.columns - column, rows[1] - 1
    for r0 in range(rows[0], rows[1], TILE_ROWS):
        # A tile that would overhang repeats the last row.
        r1, r2, r3, r4, r5 = (
            min(r0 + 1, last),
            min(r0 + 2, last),
            min(r0 + 3, last),
            min(r0 + 4, last),
            min(r0 + 5, last),
        )
        sum0, sum1 = _read(c, r0, column, count, like), _read(c, r1, column, count, like)
        sum2, sum3 = _read(c, r2, column, count, like), _read(c, r3, column, count, like)
        sum4, sum5 = _read(c, r4, column, count, like), _read(c, r5, column, count, like)
        for k in range(instruction.depth):
            values = load(_at(b, k, column), count, like)
            sum0 = multiply_add(values, _number(_at(a, r0, k)), sum0)
            sum1 = multiply_add(values, _number(_at(a, r1, k)), sum1)
            sum2 = multiply_add(values, _number(_at(a, r2, k)), sum2)
            sum3 = multiply_add(values, _number(_at(a, r3, k)), sum3)
            sum4 = multiply_add(values, _number(_at(a, r4, k)), sum4)
            sum5 = multiply_add(values, _number(_at(a, r5, k)), sum5)
        _finish(instruction, r0, column, count, sum0)
        _finish(instruction, r1, column, count, sum1)
        _finish(instruction, r2, column, count, sum2)
        _finish(instruction, r3, column, count, sum3)
        _finish(instruction, r4, column, count, sum4)
        _finish(instruction, r5, column, count, sum5)


@_inlined
def _finish(instruction: Record, row: int, column: int, count: int, sums: Lanes) -> None:
    if instruction.kind == Kind.PRODUCT_RELU:
        sums = _relu(sums)
    elif instruction.kind == Kind.PRODUCT_RELU_SLOPE:
        sums = if_below(0, load(_at(instruction.d, row, column), count, sums), sums, 0)
    store(_at(instruction.out, row, column), count, sums)


@_helper
def _convert(instruction: Record, columns: tuple[int, int]) -> None:
    out, a = instruction.out.address, instruction.a.address
    for column in range(columns[0], columns[1]):
        if instruction.kind == Kind.FROM_BOOL:
            pointer(out, np.float32)[column] = pointer(a, np.uint8)[column]
        else:
            pointer(out, np.uint8)[column] = pointer(a, np.float32)[column] != 0


@_helper
def _row_dots(instruction: Record, rows: tuple[int, int], like: Lanes) -> None:
    """Adds `c`. The values of `a` lie side by side, so the lanes past a row's end are 0."""
    for row in range(rows[0], rows[1]):
        sums = spread(like, 0)
        for column in range(0, instruction.columns, width_of(like)):
            count = instruction.columns - column
            values = load(_at(instruction.a, row, column), count, like)
            sums = multiply_add(values, _read(instruction.b, row, column, count, like), sums)
        pointer(_at(instruction.out, row, 0), np.float32)[0] = total(sums) + _number(
            _at(instruction.c, row, 0)
        )


@_helper
def _rearrange(instruction: Record, rows: tuple[int, int], columns: tuple[int, int]) -> None:
    out, a = instruction.out, instruction.a
    for column in range(columns[0], columns[1], BLOCK):
        for row in range(rows[0], rows[1], BLOCK):
            if a.down == 4 and row + BLOCK <= rows[1] and column + BLOCK <= columns[1]:
                transpose_block(_at(a, row, column), a.across, _at(out, row, column), out.down)
                continue
            for i in range(row, min(row + BLOCK, rows[1])):
                for j in range(column, min(column + BLOCK, columns[1])):
                    pointer(_at(out, i, j), np.float32)[0] = _number(_at(a, i, j))


@_helper
def _adam(instruction: Record, columns: tuple[int, int], like: Lanes) -> None:
    """Of `out`, with gradients `a` and moments `b` and `c`. `d` is the step's number, `e` the rate, and
    `f` the two decays and epsilon."""
    steps, rate = _number(instruction.d.address), _number(instruction.e.address)
    settings = pointer(instruction.f.address, np.float64)
    size = rate / (1 - math.pow(settings[0], steps))
    correction = 1 / math.sqrt(1 - math.pow(settings[1], steps))
    decay, square_decay, epsilon = settings[0], settings[1], settings[2]
    weights, gradients, means, squares = (
        instruction.out.address,
        instruction.a.address,
        instruction.b.address,
        instruction.c.address,
    )
    for column in range(columns[0], columns[1], width_of(like)):
        count, offset = columns[1] - column, 4 * column
        gradient = load(gradients + offset, count, like)
        mean = _flushed(multiply_add(load(means + offset, count, like), decay, gradient * (1 - decay)))
        square = load(squares + offset, count, like)
        square = _flushed(multiply_add(square, square_decay, gradient * gradient * (1 - square_decay)))
        change = mean * size / multiply_add(square_root(square), correction, epsilon)
        store(means + offset, count, mean)
        store(squares + offset, count, square)
        store(weights + offset, count, load(weights + offset, count, like) - change)


@_inlined
def _flushed(x: Lanes) -> Lanes:
    """An idle unit's moments would decay into denormal numbers, which are many times slower."""
    return if_below(magnitude(x), 1e-30, 0, x)


@_helper
def _map(instruction: Record, rows: tuple[int, int], columns: tuple[int, int], like: Lanes) -> None:
    for row in range(rows[0], rows[1]):
        for column in range(columns[0], columns[1], width_of(like)):
            count = columns[1] - column
            a = _read(instruction.a, row, column, count, like)
            b = _read(instruction.b, row, column, count, like)
            c = _read(instruction.c, row, column, count, like)
            store(_at(instruction.out, row, column), count, _formula(instruction.kind, a, b, c))


@_inlined
def _formula(kind: int, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """In a slope, `a` is the gradient that it multiplies."""
    if kind == Kind.RELU:
        return _relu(a)
    if kind == Kind.RELU_SLOPE:
        return if_below(0, b, a, 0)
    if kind == Kind.ADD_PRODUCT:
        return multiply_add(b, c, a)
    if kind == Kind.MULTIPLY:
        return a * b
    if kind == Kind.DIVIDE:
        return a / b
    if kind == Kind.CLAMP:
        return least(greatest(a, b), c)
    if kind == Kind.COMPARE:  # 1 where a is below b, and c where they are equal.
        return if_below(a, b, 1, if_equal(a, b, c, 0))
    if kind == Kind.WHERE:
        return if_equal(a, 0, c, b)
    if kind == Kind.LERP:
        return multiply_add(b - a, c, a)
    if kind == Kind.SQUARE_ROOT:
        return square_root(a)
    if kind == Kind.EXP:
        return _exp(a)
    if kind == Kind.TANH:
        return _tanh(a)
    if kind == Kind.TANH_SLOPE:
        return a * (1 - b * b)
    if kind == Kind.SOFTPLUS:
        return _relu(a) + _log_of_one_plus(_exp(0 - magnitude(a)))
    if kind == Kind.SOFTPLUS_SLOPE:
        return a / (1 + _exp(0 - b))
    return a


@_inlined
def _relu(x: Lanes) -> Lanes:
    return if_below(x, 0, 0, x)


@_inlined
def _exp_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """exp(x) is `scale` × (1 + `rest`), where `scale` is a power of two and `rest` a short Taylor series."""
    x = if_below(x, -88, -88, if_below(88.5, x, 88.5, x))
    doublings = rounded(x * (1 / math.log(2)))
    # ln 2 in two parts, of which the first multiplies exactly.
    x = multiply_add(doublings, 0.6875 - math.log(2), multiply_add(doublings, -0.6875, x))
    series = spread(x, 1 / 5040)
    for factor in (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0):
        series = multiply_add(series, x, factor)
    return power_of_two(doublings), series * x


@_inlined
def _exp(x: Lanes) -> Lanes:
    scale, rest = _exp_parts(x)
    return scale * (1 + rest)


@_inlined
def _tanh(x: Lanes) -> Lanes:
    scale, rest = _exp_parts(if_below(10, x, 20, x + x))
    less_one = multiply_add(scale, rest, scale - 1)  # exp(2x) - 1, exact near 0.
    return less_one / (less_one + 2)


@_inlined
def _log_of_one_plus(x: Lanes) -> Lanes:
    """For x from 0 to 1, by the series of 2 artanh(x / (2 + x))."""
    x = x / (2 + x)
    series = spread(x, 2 / 13)
    for factor in (2 / 11, 2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0):
        series = multiply_add(series, x * x, factor)
    return series * x


# With a signature it is loaded now, with the learner.
@make_cached_jit(partial(numba.njit, (numba.from_dtype(INSTRUCTION)[::1],)), nogil=True)
def run(program: np.ndarray) -> None:
    for number in range(len(program)):
        _execute(program[number], np.int64(0), np.int64(1))


@make_cached_jit(numba.njit, nogil=True, parallel=True)
def run_in_threads(program: np.ndarray, threads: int) -> None:
    for number in range(len(program)):
        if program[number].shared:
            for thread in numba.prange(threads):
                _execute(program[number], np.int64(thread), threads)
        else:
            _execute(program[number], np.int64(0), np.int64(1))
