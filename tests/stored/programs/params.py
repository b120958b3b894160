# The examples of params.md in release 0.1.0.
import numpy as np
import refcomp as rc

weights = {"conv.weight": np.ones((8, 3, 3, 3), "float32"), "mask": np.array([True, False])}
rc.save_param_dict_to_file(weights, "net.params")

loaded = rc.load_param_dict_from_file("net.params")
assert loaded["conv.weight"].shape == (8, 3, 3, 3)
assert rc.save_param_dict(loaded) == open("net.params", "rb").read()

old = rc.save_param_dict(weights, dialect="legacy")
assert rc.save_param_dict(rc.load_param_dict(old)) == old
assert rc.save_param_dict(rc.load_param_dict(old), dialect="current") == rc.save_param_dict(weights)
