"""Policies as ONNX files. It needs the `onnx` extra."""
