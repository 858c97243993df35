"""An ONNX graph under construction."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distrl.core.errors import InputError

try:
    import onnx
except ModuleNotFoundError as error:
    raise InputError("exporting needs distrl's onnx extra. Install it with: pip install onnx") from error

OPSET = 17  # The first with LayerNormalization; embedded runtimes lag years behind the newest.
_IR_VERSION = 8


class Graph:
    """A value is its name. Wherever one is taken, an array or a number can stand, and becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self.metadata: dict[str, str] = {}

    def input(self, name: str, dtype: Any, shape: Sequence[int]) -> str:
        """`shape` leaves out the leading batch axis, here and in `output`."""
        self._inputs.append(_described(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int]) -> None:
        self._nodes.append(onnx.helper.make_node("Identity", [value], [name]))
        place = 0 if name == "action" else len(self._outputs)  # First, though it is computed last.
        self._outputs.insert(place, _described(name, dtype, shape))

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        result = f"{op}_{len(self._nodes)}"
        self._nodes.append(onnx.helper.make_node(op, names, [result], **attributes))
        return result

    def cast(self, value: str, dtype: Any) -> str:
        return self("Cast", value, to=_element_type(dtype))

    def reshape(self, value: str, *shape: int) -> str:
        """Keeps the batch axis."""
        return self("Reshape", value, [0, *shape])

    def slice(self, value: str, start: int, stop: int) -> str:
        """value[:, start:stop]"""
        return self("Slice", value, [start], [stop], [1])

    def clip(self, value: str, low: Any, high: Any) -> str:
        """Unlike ONNX's own Clip, it takes a bound for each entry."""
        return self("Min", self("Max", value, low), high)

    def describe(self) -> str:
        lines = []
        for role, values in (("input ", self._inputs), ("output", self._outputs)):
            for value in values:
                tensor = value.type.tensor_type
                shape = ", ".join(str(side.dim_param or side.dim_value) for side in tensor.shape.dim)
                dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
                lines.append(f"  {role}  {value.name}: {dtype} [{shape}]")
        return "\n".join(lines)

    def to_bytes(self) -> bytes:
        graph = onnx.helper.make_graph(self._nodes, "policy", self._inputs, self._outputs, self._constants)
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        model = onnx.helper.make_model(
            graph, producer_name="distrl", opset_imports=opsets, ir_version=_IR_VERSION
        )
        onnx.helper.set_model_props(model, self.metadata)
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()

    def add_float64_constant(self, value: Any) -> str:
        return self._constant(value, np.float64)

    def _constant(self, value: Any, float_type: type = np.float32) -> str:
        array = np.asarray(value)
        array = array.astype(float_type if array.dtype.kind == "f" else np.int64)
        self._constants.append(onnx.numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name


def _element_type(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _described(name: str, dtype: Any, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, _element_type(dtype), ["batch", *shape])
