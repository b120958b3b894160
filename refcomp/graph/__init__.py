"""Whole models: the graph, ONNX import, and the passes that turn a graph into kernels."""
