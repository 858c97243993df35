"""An op of torch's as a call that writes where its first run wrote."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
Call = Callable[[], Any]


def is_in_place(op: Any) -> bool:
    """Return whether `op` changes an argument and allocates no result. RReLU, for one, does both."""
    return op._schema.is_mutable and all(result.alias_info for result in op._schema.returns)


def torch_call(op: Any, args: Any, kwargs: Any, out: Any) -> Call:
    args = _with_scalars_wrapped(op, args)
    if is_in_place(op):
        return partial(op._op, *args, **kwargs)
    if op is aten.relu.default:  # Its own `out` form allocates and copies.
        return partial(aten.clamp_min.out._op, args[0], 0, out=out)
    if op is aten.mkldnn_rnn_layer.default:  # It picks its kernel by whether gradients are on.
        return torch.set_grad_enabled(torch.is_grad_enabled())(_writing_into(op, args, kwargs, out))
    return _writing_into(op, args, kwargs, out)


def _with_scalars_wrapped(op: Any, args: Any) -> list[Any]:
    """Torch would turn a Python float into a tensor again on each call."""
    wraps = args and isinstance(args[0], Tensor) and args[0].dtype == torch.float32
    return [
        torch.tensor(value, dtype=torch.float32)
        if wraps and isinstance(value, int | float) and str(formal.type) == "Tensor"
        else value
        for value, formal in zip(args, op._schema.arguments, strict=False)
    ]


def _writing_into(op: Any, args: Any, kwargs: Any, out: Any) -> Call:
    outs = out if isinstance(out, list) else [out]
    variant, names = _out_variant(op)
    if variant and len(names) == len(outs) and all(isinstance(tensor, Tensor) for tensor in outs):
        return partial(variant._op, *args, **kwargs, **dict(zip(names, outs, strict=True)))

    def run_and_copy() -> None:
        results = op._op(*args, **kwargs)
        for target, result in zip(outs, results if isinstance(out, list) else [results], strict=True):
            if target is not None:
                target.copy_(result)

    return run_and_copy


@cache
def _out_variant(op: Any) -> tuple[Any, list[str]]:
    """The overload of `op` that writes into given tensors, and the names of those."""

    def inputs(overload: Any) -> list[tuple[str, str]]:
        return [(formal.name, str(formal.type)) for formal in overload._schema.arguments if not formal.is_out]

    for name in op.overloadpacket.overloads():
        overload = getattr(op.overloadpacket, name)
        outs = [formal for formal in overload._schema.arguments if formal.is_out]
        if outs and inputs(overload) == inputs(op) and all(str(formal.type) == "Tensor" for formal in outs):
            return overload, [formal.name for formal in outs]
    return None, []
