"""Hypothesis strategies for valid ONNX nodes, a module for each family of operators."""
