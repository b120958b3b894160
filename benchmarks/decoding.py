"""A language model as ONNX Runtime's builder writes it: a prompt, and a token after a cache.

python -m benchmarks.decoding [NAME ...]
"""

import argparse

import numpy as np

from benchmarks import models, peers
from benchmarks.networks import require_agreement
from benchmarks.timing import THREADS, medians, print_table

NAMES = ("smollm2-int4", "smollm2-fp32")
# The tokens in the cache, and the new ones.
STEPS = {
    "a prompt of 128": (0, 128),
    "a token after 128": (128, 1),
    "a token after 2,000": (2000, 1),
}


def request(session, past, new):
    """The inputs of one step. Its cache is what the model itself makes of the tokens before."""
    tokens = np.random.default_rng(0).integers(20, 49152, past + new)
    feeds = models.decoder_inputs(tokens[past:], past, positions=False)
    if past:
        ports = [port for port in feeds if port.startswith("past")]
        presents = [port.replace("past_key_values", "present") for port in ports]
        cache = session.run(presents, models.decoder_inputs(tokens[:past], positions=False))
        feeds.update(zip(ports, cache, strict=True))
    return feeds


def measure(name):
    from refcomp import backend

    path = str(models.path(name))
    prepared, session = backend.prepare(path), peers.onnxruntime_session(path)
    for step, sizes in STEPS.items():
        feeds = request(session, *sizes)
        calls = {
            "refcomp": lambda feeds=feeds: prepared.run(feeds)[0],
            "ONNX Runtime": lambda feeds=feeds: session.run(None, feeds)[0],
        }
        error = require_agreement(name, feeds, *(call() for call in calls.values()))
        ours, theirs = medians(calls, seconds=2.0, turns=5).values()
        yield name, step, f"{1e3 * ours:.1f}", f"{1e3 * theirs:.1f} ({theirs / ours:.2f})", error


def main(arguments=()):
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=NAMES)
    rows = [row for name in parser.parse_args(arguments).names for row in measure(name)]
    print(f"{THREADS} threads\n")
    print_table(["model", "step", "refcomp, ms", "ONNX Runtime", "error"], rows)


if __name__ == "__main__":
    main(None)
