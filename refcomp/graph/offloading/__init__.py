"""Giving parts of a model to other back ends, and running the rest around them.

patterns.py, backends.py    what a back end says that it can do
specialization.py           the graph for one signature of inputs: all typed, constants folded
partitioning.py, merging.py from matches to the largest regions that make no cycle
regions.py                  what a back end is given to compile
partitioned_run.py          the executor of the mixed graph
onnx_runtime.py, coreml/    the built-in back ends
"""
