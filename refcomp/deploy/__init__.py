"""`refcomp deploy`: from a list of models to one C library for each ABI, tried on a device.

model_lists.py      the list, as MACE's users write it; `listed_tensors.py` has its tensors
problems.py         what went wrong, and at which line
downloads.py        files by path or URL, verified and cached
interfaces.py       a model with the inputs and outputs that the list gives it
prepared_models.py  those three steps, for one model
validation.py       its inputs, and the verdict on its outputs
abis.py             the ABIs, and the C compiler of each
model_code.py       the C of one model for one runtime
graph_tables.py     a plan as a table of calls, for a graph in a file or on a GPU
linking.py          the library, and the runner: a program that runs its models
devices.py          this machine, an emulator, ssh and adb
device_tuning.py    the tuner's trials, on a device
build_folder.py     where each file goes, and what is up to date
deployment.py       all those steps in order, and `summary_table.py` their table
c/                  the C that is the same for every model
"""
