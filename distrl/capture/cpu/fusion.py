"""Applies a ReLU, or its slope, while the product before it is still in the registers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from distrl.capture.cpu.kernels import Kind
from distrl.capture.cpu.program import Instruction
from distrl.capture.cpu.torch_calls import Call
from distrl.capture.recording import get_storage_address

_FUSED = {Kind.RELU: Kind.PRODUCT_RELU, Kind.RELU_SLOPE: Kind.PRODUCT_RELU_SLOPE}


def fuse(steps: Sequence[Instruction | Call], private: set[int]) -> list[Instruction | Call]:
    """`private` is as in `assemble`."""
    instructions = [step for step in steps if isinstance(step, Instruction)]
    uses = Counter(get_storage_address(tensor) for step in instructions for tensor in step.operands)
    fused: list[Instruction | Call] = []
    written_at: dict[int, int] = {}  # By storage, since torch last ran: it may have written anywhere.
    for step in steps:
        place = len(fused)
        fused.append(step)
        if not isinstance(step, Instruction):
            written_at.clear()
            continue
        if step.kind in _FUSED:
            source, gate = map(get_storage_address, step.operands[1:3])
            earlier = written_at.get(source, -1)
            is_free = source in private and uses[source] == 2 and written_at.get(gate, -1) < earlier
            if is_free and (both := _joined(fused[earlier], step)):
                fused.pop()
                place, fused[earlier] = earlier, both
        written_at[get_storage_address(step.operands[0])] = place
    return fused


def _joined(product: Instruction | Call, activation: Instruction) -> Instruction | None:
    """None unless the activation reads all of the product, value for value."""
    if not isinstance(product, Instruction) or product.kind != Kind.PRODUCT:
        return None
    (result, *factors), (out, source, gate, _) = product.operands, activation.operands
    alike = [result, out, source, gate] if activation.kind == Kind.RELU_SLOPE else [result, out, source]
    if not all(tensor.is_contiguous() and tensor.numel() == result.numel() for tensor in alike):
        return None
    out, _, *gates = (tensor.view_as(result) for tensor in alike[1:])
    return replace(product, kind=_FUSED[activation.kind], operands=(out, *factors, *gates))
