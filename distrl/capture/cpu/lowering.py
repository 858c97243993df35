"""Torch's operations as instructions. A rule takes a program, the result to fill, and the op's arguments."""

import inspect
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from distrl.capture.cpu.kernels import Kind
from distrl.capture.cpu.program import Program, Unsupported, Value

aten = torch.ops.aten
Rule = Callable[..., Any]

# Elsewhere the kernels' masked loads are slow, and torch's own are the better choice.
HAS_FAST_KERNELS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def lower(op: Any, args: Any, kwargs: dict[str, Any], out: Any) -> Program | None:
    """None if torch has to run the op."""
    rule, program = RULES.get(op), Program()
    if rule is None or not HAS_FAST_KERNELS or not kwargs.keys() <= _parameters(rule):
        return None
    try:
        rule(program, out, *args, **kwargs)
    except Unsupported:
        return None
    return program


@cache
def _parameters(rule: Rule) -> set[str]:
    return set(inspect.signature(rule).parameters)


def _require(condition: object) -> None:
    if not condition:
        raise Unsupported


def _formula(kind: Kind) -> Rule:
    return lambda program, out, *inputs: program.apply(kind, *inputs, out=out)


def _add(program: Program, out: Tensor, a: Tensor, b: Value, alpha: float = 1) -> None:
    program.apply(Kind.ADD_PRODUCT, a, b, alpha, out=out)


def _subtract(program: Program, out: Tensor, a: Tensor, b: Value, alpha: float = 1) -> None:
    _add(program, out, a, b, -alpha)


def _add_product(program: Program, out: Tensor, a: Tensor, b: Tensor, c: Tensor, value: float = 1) -> None:
    program.apply(
        Kind.ADD_PRODUCT, a, b if value == 1 else program.apply(Kind.MULTIPLY, b, value), c, out=out
    )


def _clamp(
    program: Program, out: Tensor, a: Tensor, low: Value | None = None, high: Value | None = None
) -> None:
    program.apply(
        Kind.CLAMP, a, -math.inf if low is None else low, math.inf if high is None else high, out=out
    )


def _comparison(or_equal: bool, flipped: bool) -> Rule:
    def rule(program: Program, out: Tensor, a: Tensor, b: Value) -> None:
        lesser, greater = (b, a) if flipped else (a, b)
        program.apply(Kind.COMPARE, lesser, greater, or_equal, out=out)

    return rule


def _equal(program: Program, out: Tensor, a: Tensor, b: Value) -> None:
    below, at_most = (program.apply(Kind.COMPARE, a, b, or_equal) for or_equal in (False, True))
    program.apply(Kind.ADD_PRODUCT, at_most, below, -1, out=out)


def _both(program: Program, out: None, a: Tensor, b: Tensor) -> None:
    _require(a.dtype == torch.bool)
    program.apply(Kind.WHERE, a, b, 0, out=a)


def _masked_fill(program: Program, out: Tensor, a: Tensor, mask: Tensor, value: float) -> None:
    program.apply(Kind.WHERE, mask, value, a, out=out)


def _relu_slope(program: Program, out: Tensor, gradient: Tensor, a: Tensor, threshold: float) -> None:
    _require(threshold == 0)
    program.apply(Kind.RELU_SLOPE, gradient, a, out=out)


def _softplus(program: Program, out: Tensor, a: Tensor, beta: float = 1, threshold: float = 20) -> None:
    _require(beta == 1 and threshold >= 20)
    program.apply(Kind.SOFTPLUS, a, out=out)


def _softplus_slope(
    program: Program, out: Tensor, gradient: Tensor, a: Tensor, beta: float, threshold: float
) -> None:
    _require(beta == 1 and threshold >= 20)
    program.apply(Kind.SOFTPLUS_SLOPE, gradient, a, out=out)


def _concatenate(program: Program, out: Tensor, parts: list[Tensor], dim: int = 0) -> None:
    parts = [part for part in parts if part.numel()]
    _require(parts)
    for part, place in zip(parts, out.split([part.shape[dim] for part in parts], dim), strict=True):
        program.apply(Kind.COPY, part, out=place)


def _stack(program: Program, out: Tensor, parts: list[Tensor], dim: int = 0) -> None:
    _concatenate(program, out, [part.unsqueeze(dim) for part in parts], dim)


def _sum(program: Program, out: Tensor, a: Tensor, dims: list[int] | None = None, keep: bool = False) -> None:
    _weighted_sum(program, out, a, dims, 1)


def _mean(
    program: Program, out: Tensor, a: Tensor, dims: list[int] | None = None, keep: bool = False
) -> None:
    _weighted_sum(program, out, a, dims, out.numel() / max(1, a.numel()))


def _weighted_sum(program: Program, out: Tensor, a: Tensor, dims: list[int] | None, weight: float) -> None:
    if out.numel() == 1 and a.is_contiguous():
        program.row_dots(a.view(1, -1), weight, out=out)
        return
    _require(a.ndim == 2 and dims and len(dims) == 1)
    if dims in ([0], [-2]):
        weights = torch.tensor(weight, dtype=torch.float32).expand(1, len(a))
        program.product(weights, a, out=out.view(1, -1))
    else:
        program.row_dots(a, weight, out=out)


def _norm(program: Program, out: Tensor, a: Tensor, order: float = 2, *others: Any) -> None:
    _require(order == 2 and out.numel() == 1 and a.is_contiguous())
    program.apply(Kind.SQUARE_ROOT, program.row_dots(a.view(1, -1), a.view(1, -1)), out=out.view(1, 1))


def _layer_norm(
    program: Program, outs: list[Tensor], x: Tensor, shape: list[int], weight: Any, bias: Any, epsilon: float
) -> None:
    _require(x.ndim == 2 and len(shape) == 1 and weight is not None and bias is not None)
    out, mean, scale = outs
    centred = program.apply(Kind.ADD_PRODUCT, x, program.row_dots(x, 1 / shape[0], out=mean), -1)
    variance = program.apply(Kind.ADD_PRODUCT, epsilon, program.row_dots(centred, centred), 1 / shape[0])
    program.apply(Kind.DIVIDE, 1, program.apply(Kind.SQUARE_ROOT, variance), out=scale)
    program.apply(Kind.ADD_PRODUCT, bias, program.apply(Kind.MULTIPLY, centred, scale), weight, out=out)


def _layer_norm_slopes(
    program: Program,
    outs: list[Tensor],
    gradient: Tensor,
    x: Tensor,
    shape: list[int],
    mean: Tensor,
    scale: Tensor,
    weight: Any,
    bias: Any,
    wanted: list[bool],
) -> None:
    _require(x.ndim == 2 and len(shape) == 1 and weight is not None)
    shift = program.apply(Kind.MULTIPLY, program.apply(Kind.MULTIPLY, mean, scale), -1)
    normal = program.apply(Kind.ADD_PRODUCT, shift, x, scale)
    if wanted[0]:  # The gradient, less its parts along the constant direction and along `normal`.
        pull = program.apply(Kind.MULTIPLY, gradient, weight)
        along = program.apply(Kind.MULTIPLY, program.row_dots(pull, normal), -1 / shape[0])
        parts = program.apply(Kind.ADD_PRODUCT, program.row_dots(pull, -1 / shape[0]), normal, along)
        program.apply(Kind.MULTIPLY, program.apply(Kind.ADD_PRODUCT, pull, parts, 1), scale, out=outs[0])
    if wanted[1]:
        _sum(program, outs[1], program.apply(Kind.MULTIPLY, gradient, normal), [0])
    if wanted[2]:
        _sum(program, outs[2], gradient, [0])


def _adam(
    program: Program,
    out: None,
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    peaks: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Value,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
) -> None:
    _require(not (weight_decay or amsgrad or maximize))
    for *state, step in zip(weights, gradients, means, squares, steps, strict=True):
        program.adam(state, step, lr, [beta1, beta2, eps])


def _follow(program: Program, out: None, targets: list[Tensor], sources: list[Tensor], rate: float) -> None:
    for target, source in zip(targets, sources, strict=True):
        # From the nearer end, so that a rate of 1 copies exactly.
        program.apply(
            Kind.LERP, *((target, source, rate) if rate < 0.5 else (source, target, 1 - rate)), out=target
        )


def _scale_each(program: Program, out: None, tensors: list[Tensor], factor: Tensor) -> None:
    for tensor in tensors:
        program.apply(Kind.MULTIPLY, tensor, factor, out=tensor)


RULES: dict[Any, Rule] = {
    aten.mm.default: lambda program, out, a, b: program.product(a, b, out=out),
    aten.addmm.default: lambda program, out, c, a, b: program.product(a, b, c, out=out),
    aten.add.Tensor: _add,
    aten.add_.Tensor: lambda program, _, a, b, alpha=1: _add(program, a, a, b, alpha),
    aten.sub.Tensor: _subtract,
    aten.addcmul.default: _add_product,
    aten.mul.Tensor: _formula(Kind.MULTIPLY),
    aten.mul.Scalar: _formula(Kind.MULTIPLY),
    aten.div.Tensor: _formula(Kind.DIVIDE),
    aten.div.Scalar: _formula(Kind.DIVIDE),
    aten.neg.default: lambda program, out, a: program.apply(Kind.MULTIPLY, a, -1, out=out),
    aten.reciprocal.default: lambda program, out, a: program.apply(Kind.DIVIDE, 1, a, out=out),
    aten.clamp.default: _clamp,
    aten.minimum.default: lambda program, out, a, b: _clamp(program, out, a, high=b),
    aten.lt.Tensor: _comparison(or_equal=False, flipped=False),
    aten.gt.Tensor: _comparison(or_equal=False, flipped=True),
    aten.lt.Scalar: _comparison(or_equal=False, flipped=False),
    aten.gt.Scalar: _comparison(or_equal=False, flipped=True),
    aten.le.Scalar: _comparison(or_equal=True, flipped=False),
    aten.ge.Scalar: _comparison(or_equal=True, flipped=True),
    aten.eq.Tensor: _equal,
    aten.logical_and_.default: _both,
    aten.where.self: _formula(Kind.WHERE),
    aten.masked_fill.Scalar: _masked_fill,
    aten.masked_fill_.Scalar: lambda program, _, a, mask, value: _masked_fill(program, a, a, mask, value),
    aten.relu.default: _formula(Kind.RELU),
    aten.threshold_backward.default: _relu_slope,
    aten.sqrt.default: _formula(Kind.SQUARE_ROOT),
    aten.exp.default: _formula(Kind.EXP),
    aten.tanh.default: _formula(Kind.TANH),
    aten.tanh_backward.default: _formula(Kind.TANH_SLOPE),
    aten.softplus.default: _softplus,
    aten.softplus_backward.default: _softplus_slope,
    aten.cat.default: _concatenate,
    aten.stack.default: _stack,
    aten.sum.default: _sum,
    aten.sum.dim_IntList: _sum,
    aten.mean.default: _mean,
    aten.linalg_vector_norm.default: _norm,
    aten.native_layer_norm.default: _layer_norm,
    aten.native_layer_norm_backward.default: _layer_norm_slopes,
    aten._fused_adam_.tensor_lr: _adam,
    aten._foreach_lerp_.Scalar: _follow,
    aten._foreach_mul_.Tensor: _scale_each,
}
