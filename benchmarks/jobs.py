"""Whole jobs, whose requests keep changing shape, against ONNX Runtime.

python -m benchmarks.jobs [NAME ...]

A job is a generator: it yields a request's inputs, and is sent that request's outputs. `replay`
drives one with any runtime. The first request may compile, and is not timed. No later one may.
"""

import argparse
import os
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
from numba.core import event

from benchmarks import models, peers
from benchmarks.timing import SETTLE, THREADS, print_table, require_close

_PROMPT = "Explain, in a few paragraphs, why the sky is blue by day and red at sunset."
_NOISE_MARGIN = 4
_TURN = 4  # requests that one runtime answers before the other has its turn


def embedding(requests=60):
    """Batches of 1 to 5 sentences of 5 to 90 tokens."""
    rng = np.random.default_rng(0)
    for _ in range(requests):
        yield models.inputs("minilm", int(rng.integers(1, 6)), int(rng.integers(5, 91)))


def prompt_tokens():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(models.SMOLLM2, "tokenizer.json"))
    return tokenizer.encode(f"<|im_start|>user\n{_PROMPT}<|im_end|>\n<|im_start|>assistant\n").ids


def generation(tokens=64):
    """A prompt on an empty cache, and then the likeliest token, again and again."""
    feeds = models.decoder_inputs(prompt_tokens())
    ports = [port for port in feeds if port.startswith("past")]
    for _ in range(1 + tokens):
        logits, *cache = yield feeds
        past = cache[0].shape[2]
        feeds = {
            "input_ids": logits[:, -1:].argmax(-1),
            "attention_mask": np.ones((1, past + 1), np.int64),
            "position_ids": np.full((1, 1), past, np.int64),
            **dict(zip(ports, cache, strict=True)),
        }


def speech(sentences=13):
    """Sentences of 15 to 90 phonemes. The model decides how long each sounds."""
    for phonemes in np.random.default_rng(0).permutation(np.arange(15, 91))[:sentences]:
        yield models.inputs("piper", length=2 * int(phonemes) + 3)


JOBS = {"minilm": embedding, "smollm2": generation, "piper": speech}


def replay(job, run):
    """The seconds, first output and inputs of each request. `run` maps inputs to outputs."""
    outputs = None
    while True:
        try:
            feeds = job.send(outputs)
        except StopIteration:
            return
        start = time.perf_counter()
        outputs = run(feeds)
        yield time.perf_counter() - start, outputs[0], feeds


def require_within_noise(result, expected, path, feeds):
    """Piper's sound moves by more than the usual tolerance between the peer's own settings."""
    try:
        return require_close(result, expected)
    except AssertionError:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        plain = ort.InferenceSession(path, options).run(None, feeds)[0]
        if (
            not (error := abs(result - expected).max())
            <= _NOISE_MARGIN * abs(plain - expected).max()
        ):
            raise
        return float(error / abs(expected).max())


def measure(name):
    """The mean seconds of a request after the first, here and in the peer; the largest error."""
    from refcomp import backend

    path, session = str(models.path(name)), peers.onnxruntime_session(models.path(name))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["REFCOMP_CACHE_DIR"] = cache  # empty, so whatever compiles leaves a file
        ours = replay(JOBS[name](), backend.prepare(path).run)
        theirs = replay(JOBS[name](), lambda feeds: session.run(None, feeds))
        pairs = [(next(ours), next(theirs))]
        stored = set(Path(cache).rglob("*"))
        with event.install_recorder("numba:compile") as compiled:
            while our_turn := _turn(ours):
                if compiled.buffer or set(Path(cache).rglob("*")) != stored:
                    raise AssertionError(f"{name} compiled after its first request")
                pairs += zip(our_turn, _turn(theirs), strict=True)
    errors = [require_within_noise(mine[1], peer[1], path, peer[2]) for mine, peer in pairs]
    return *np.mean([(mine[0], peer[0]) for mine, peer in pairs[1:]], axis=0), max(errors)


def _turn(requests):
    time.sleep(SETTLE)
    return list(islice(requests, _TURN))


def main(arguments=()):
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=JOBS)
    rows = []
    for name in parser.parse_args(arguments).names:
        ours, theirs, error = measure(name)
        ratio = f"{1e3 * theirs:.1f} ({theirs / ours:.2f})"
        rows.append([name, f"{1e3 * ours:.1f}", ratio, f"{error:.0e}"])
    print(f"{THREADS} threads, the mean of the requests after the first\n")
    print_table(["job", "refcomp, ms", "ONNX Runtime", "error"], rows)


if __name__ == "__main__":
    main(None)
