"""Builds instructions for the kernels out of tensors. The kernels check nothing, so all checks are here."""

from dataclasses import dataclass

import torch
from torch import Tensor

from distrl.capture.cpu.kernels import WIDE, Kind

Value = Tensor | float

_DEEPEST_PRODUCT = 512  # A longer sum is taken in parts, so that what it reads stays in the cache.
_MOST_ROW_DOTS = 3  # Up to this many columns, a product is quicker as dot products.
_CACHE_LINE = 16  # Values.


class Unsupported(Exception):
    """The kernels cannot take these tensors, so torch has to."""


@dataclass(frozen=True)
class Instruction:
    kind: Kind
    operands: tuple[Tensor, ...]  # Matrices, in the order of `kernels.OPERANDS`.
    rows: int
    columns: int
    depth: int = 1


class Program:
    """Each method adds instructions, and returns the tensor that they fill: `out`, or else a new one."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.scratch: list[Tensor] = []

    def apply(self, kind: Kind, a: Value, b: Value = 0, c: Value = 0, *, out: Tensor | None = None) -> Tensor:
        """A formula, value by value and with broadcasting."""
        if out is not None and out.dtype == torch.bool:
            return self._convert(Kind.TO_BOOL, self.apply(kind, a, b, c, out=self._new(*out.shape)), out)
        inputs = torch.broadcast_tensors(*map(self._floats, (a, b, c)))
        out = self._new(*inputs[0].shape) if out is None else _tensor(out)
        operands = [out, *(tensor.expand_as(out) for tensor in inputs)]
        if all(tensor.is_contiguous() or not any(tensor.stride()) for tensor in operands):
            operands = [tensor.view(1, -1) for tensor in operands]
        target, *sources = map(_matrix, operands)
        if not _rows_are_dense(target):
            raise Unsupported
        self._add(kind, [target, *map(self._in_rows, sources)], *target.shape)
        return out

    def product(self, a: Tensor, b: Tensor, c: Value = 0, *, out: Tensor | None = None) -> Tensor:
        """a @ b + c."""
        (rows, depth), columns = a.shape, b.shape[1]
        out = self._new(rows, columns) if out is None else out
        a, b, c, out = _tensor(a), _tensor(b), _tensor(c).expand_as(out), _tensor(out)
        if not _rows_are_dense(out):
            raise Unsupported
        if columns == 1 and rows > 1 and a.stride(0) == 1 and out.is_contiguous():
            self.product(b.t(), a.t(), c.t(), out=out.t())
        elif columns <= _MOST_ROW_DOTS < depth and _rows_are_dense(a):
            b = self._dense(b.t())
            for column in range(columns):
                self.row_dots(a, b[column], c[:, column], out=out[:, column])
        else:
            b, c = self._dense(b), self._in_rows(c)
            for start in range(0, depth, _DEEPEST_PRODUCT):
                part = slice(start, start + _DEEPEST_PRODUCT)
                operands = [out, a[:, part], b[part], out if start else c]
                self._add(Kind.PRODUCT, operands, rows, columns, len(b[part]))
        return out

    def row_dots(self, a: Tensor, b: Value, c: Value = 0, *, out: Tensor | None = None) -> Tensor:
        """The sum of a × b along each row, plus c: [rows, 1]."""
        a = self._dense(_tensor(a))
        out = self._new(len(a), 1) if out is None else _tensor(out).view(len(a), 1)
        operands = [out, a, self._in_rows(_tensor(b).expand_as(a)), _matrix(_tensor(c)).expand_as(out)]
        self._add(Kind.ROW_DOTS, operands, *a.shape)
        return out

    def adam(self, state: list[Tensor], steps: Tensor, rate: Value, settings: list[float]) -> None:
        """`state` is a weight, its gradient and its two moments. `settings` are the decays and epsilon."""
        if not all(tensor.is_contiguous() and tensor.shape == state[0].shape for tensor in state):
            raise Unsupported
        operands = [_tensor(value).view(1, -1) for value in (*state, steps, rate)]
        self._add(Kind.ADAM, [*operands, torch.tensor([settings], dtype=torch.float64)], *operands[0].shape)

    def _floats(self, value: Value) -> Tensor:
        if isinstance(value, Tensor) and value.dtype == torch.bool:
            return self._convert(Kind.FROM_BOOL, value, self._new(*value.shape))
        return _tensor(value)

    def _convert(self, kind: Kind, source: Tensor, out: Tensor) -> Tensor:
        if not (source.is_contiguous() and out.is_contiguous() and out.numel()):
            raise Unsupported
        self._add(kind, [out.view(1, -1), source.view(1, -1)], 1, out.numel())
        return out

    def _in_rows(self, matrix: Tensor) -> Tensor:
        return matrix if matrix.stride(1) == 0 else self._dense(matrix)

    def _dense(self, matrix: Tensor) -> Tensor:
        """The matrix, or a copy, with the values of each row side by side."""
        if _rows_are_dense(matrix):
            return matrix
        rows, columns = matrix.shape
        # Rows that are a power of two apart would evict each other from the cache.
        copy = self._new(rows, columns + (-columns % (2 * _CACHE_LINE) + _CACHE_LINE) * (columns > WIDE))
        copy = copy[:, :columns]
        self._add(
            Kind.REARRANGE if matrix.stride(1) else Kind.COPY, [copy, matrix, matrix, matrix], rows, columns
        )
        return copy

    def _new(self, *shape: int) -> Tensor:
        self.scratch.append(torch.empty(shape, dtype=torch.float32))
        return self.scratch[-1]

    def _add(self, kind: Kind, operands: list[Tensor], rows: int, columns: int, depth: int = 1) -> None:
        self.instructions.append(Instruction(kind, tuple(operands), rows, columns, depth))


def _tensor(value: Value) -> Tensor:
    if not isinstance(value, Tensor):
        return torch.tensor(value, dtype=torch.float32)
    if value.dtype != torch.float32 or not value.numel():
        raise Unsupported
    return value


def _matrix(tensor: Tensor) -> Tensor:
    """A vector becomes a column, which may have any stride."""
    if tensor.ndim > 2:
        raise Unsupported
    return tensor if tensor.ndim == 2 else tensor.view(-1, 1)


def _rows_are_dense(matrix: Tensor) -> bool:
    return matrix.stride(1) == 1 or matrix.shape[1] == 1
