"""A language model as ONNX Runtime's builder writes it: its speed, its memory and its accuracy.

python -m benchmarks.decoding [NAME ...] [--llama-bench PROGRAM --gguf NAME=FILE ...]

Every runtime is fed the same tokens, in turns, and must give the same logits.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import models, peers
from benchmarks.timing import SETTLE, THREADS, medians, print_table, require_close

NAMES = ("smollm2-int4", "smollm2-fp32")
HERE = Path(__file__).resolve().parents[1]
PROMPT, CACHES = 128, (128, 2000)  # in tokens
TURNS, TOKENS_IN_A_TURN = 6, 8
_LONGEST_FEED = 250  # tokens; the logits of 2,000 would take 400 MB


class Decoder:
    """One sequence, whose cache is passed back and forth unless the model keeps it as state."""

    def __init__(self, run):
        self._run, self._empty = run, models.decoder_inputs([], positions=False)
        self.reset()

    def reset(self):
        self._seen, self._cache = 0, {k: x for k, x in self._empty.items() if k.startswith("past")}

    def feed(self, tokens):
        """The logits of the last."""
        self._seen += len(tokens)
        mask = np.ones((1, self._seen), np.int64)
        outputs = self._run({"input_ids": tokens[None], "attention_mask": mask, **self._cache})
        self.logits = outputs.pop("logits")[0]
        self._cache = {k.replace("present", "past_key_values"): x for k, x in outputs.items()}
        return self.logits[-1]


def refcomp(path, state=None):
    import refcomp as rc

    prepared = rc.backend.prepare(model := rc.load(path, state=state))
    names = ["logits"] if state else [port.name for port in model.network.graph.outputs]
    return Decoder(lambda feeds: dict(zip(names, prepared.run(feeds), strict=True)))


def onnxruntime(path):
    session = peers.onnxruntime_session(path)
    names = [port.name for port in session.get_outputs()]
    return Decoder(lambda feeds: dict(zip(names, session.run(None, feeds), strict=True)))


class GenAI:
    """onnxruntime-genai, which keeps the cache in place too."""

    def __init__(self, path):
        import onnxruntime_genai as genai

        genai.disable_telemetry_events()
        config, options = genai.Config(str(Path(path).parent)), {"intra_op_num_threads": THREADS}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
        self._model = genai.Model(config)
        parameters = genai.GeneratorParams(self._model)
        parameters.set_search_options(max_length=max(CACHES) + PROMPT)
        self._generator = genai.Generator(self._model, parameters)

    def reset(self):
        self._generator.rewind_to(0)

    def feed(self, tokens):
        self._generator.append_tokens(tokens.astype(np.int32))
        return self._generator.get_logits().reshape(-1)


RUNTIMES = {
    "refcomp, with state": partial(refcomp, state={"past_key_values.*": "present.*"}),
    "refcomp, plain run": refcomp,
    "ONNX Runtime": onnxruntime,
    "onnxruntime-genai": GenAI,
}


def text_tokens(path):
    """Real prose, on which a model's errors mean something: this project's licence."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(Path(path).with_name("tokenizer.json")))
    words = (HERE / "LICENSE").read_text("utf-8").split()
    return np.resize(tokenizer.encode(" ".join(words)).ids, max(CACHES) + PROMPT)


def prompted(decoder, tokens):
    decoder.reset()
    for start in range(0, len(tokens), _LONGEST_FEED):
        logits = decoder.feed(tokens[start : start + _LONGEST_FEED])
    return logits


def token_seconds(decoders, tokens, held):
    """The median time of a token that follows `held` others, and the logits of those timed."""
    samples, logits = {name: [] for name in decoders}, {name: [] for name in decoders}
    for decoder in decoders.values():
        prompted(decoder, tokens[:held])
    for turn in tokens[held : held + TURNS * TOKENS_IN_A_TURN].reshape(TURNS, -1, 1):
        for name, decoder in decoders.items():
            time.sleep(SETTLE)
            for token in turn:
                start = time.perf_counter()
                logits[name].append(decoder.feed(token))
                samples[name].append(time.perf_counter() - start)
    seconds = {name: statistics.median(times) for name, times in samples.items()}
    return seconds, {name: np.array(rows) for name, rows in logits.items()}


def errors_of(name, logits, tokens, held):
    """How far each runtime's logits are from the float model's, as a share of their norm."""
    if name not in models.UNQUANTISED:
        for found in logits.values():
            require_close(found, logits["ONNX Runtime"])
        return {}
    original = onnxruntime(str(models.path(models.UNQUANTISED[name])))
    prompted(original, tokens[:held])
    original.feed(tokens[held : held + TURNS * TOKENS_IN_A_TURN])
    norm = np.linalg.norm
    errors = {k: norm(x - original.logits) / norm(original.logits) for k, x in logits.items()}
    if not max(errors.values()) < 1.2 * errors["ONNX Runtime"]:
        raise AssertionError(f"some logits are too far from the float model's: {errors}")
    return errors


def reading_seconds(size):
    """The least time in which the threads read so many bytes, each from one place or several."""
    return min(medians({n: summing(size, n) for n in (1, 4, 8)}, turns=5).values())


def summing(size, streams):
    import refcomp as rc
    from refcomp import te

    shape = THREADS, streams, size // (64 * THREADS * streams), 16
    x, k = te.placeholder(shape, "int32"), te.reduce_axis((0, shape[2]))
    sums = te.compute((THREADS, streams, 16), lambda t, s, lane: te.sum(x[t, s, k, lane], axis=k))
    schedule = te.create_schedule(sums.op)
    stage, local = schedule[sums], schedule[schedule.cache_write(sums, "local")]
    stage.parallel(stage.op.axis[0])
    local.compute_at(stage, stage.op.axis[0])
    _, stream, lane = local.op.axis
    local.reorder(*local.op.reduce_axis, stream, lane)
    local.unroll(stream)
    local.vectorize(lane)
    arrays = np.ones(shape, np.int32), np.zeros((THREADS, streams, 16), np.int32)
    return partial(rc.build(schedule, [x, sums]), *arrays)


def llama_seconds(program, file):
    """What llama.cpp's own benchmark reports for the prompt, and for a token after each cache."""

    def seconds(*options):
        command = [program, "-m", file, "-t", str(THREADS), "-o", "json", *map(str, options)]
        (test,) = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        return 1 / test["avg_ts"]

    tokens = (seconds("-p", 0, "-n", 32, "-d", held) for held in CACHES)
    return [PROMPT * seconds("-p", PROMPT, "-n", 0), *tokens]


def first_answer(runtime, path):
    """A new process's seconds and peak megabytes, for a prompt and then a few tokens."""
    code = f"import sys; from {__spec__.name} import child; child(*sys.argv[1:])"
    start, command = time.perf_counter(), [sys.executable, "-c", code, runtime, path]
    kilobytes = subprocess.run(command, cwd=HERE, stdout=subprocess.PIPE, check=True).stdout
    return f"{time.perf_counter() - start:.1f}", int(kilobytes) // 1024


def child(runtime, path):
    decoder = RUNTIMES[runtime](path)
    for tokens in (np.arange(PROMPT), *np.arange(32)[:, None]):
        decoder.feed(tokens + 20)
    status = Path("/proc/self/status").read_text("utf-8")  # `getrusage` would count the parent's
    print(status.partition("VmHWM:")[2].split()[0])


def report(name, llama):
    path = str(models.path(name))
    first, *others = RUNTIMES
    starts = [(f"{first}, which compiles", *first_answer(first, path))]
    starts += [(runtime, *first_answer(runtime, path)) for runtime in (first, *others[1:])]

    decoders, tokens = {k: make(path) for k, make in RUNTIMES.items()}, text_tokens(path)
    calls = {k: partial(prompted, decoder, tokens[:PROMPT]) for k, decoder in decoders.items()}
    columns, errors = [medians(calls, seconds=0, turns=2)], []
    for held in CACHES:
        seconds, logits = token_seconds(decoders, tokens, held)
        columns.append(seconds)
        errors.append(errors_of(name, logits, tokens, held))
    times = {runtime: [column[runtime] for column in columns] for runtime in RUNTIMES}
    times |= {"llama.cpp": llama()} if llama else {}
    size = Path(f"{path}.data").stat().st_size
    limit = reading_seconds(size)

    def row(runtime, seconds):
        pairs = zip(seconds, times["ONNX Runtime"], strict=True)
        cells = [f"{1e3 * own:.1f} ({theirs / own:.2f})" for own, theirs in pairs]
        error = errors[0].get(runtime)
        return runtime, *cells, f"{limit / seconds[1]:.0%}", f"{error:.4f}" if error else ""

    print(f"{name}, {THREADS} threads: ms, and in brackets the speed over ONNX Runtime's.")
    print(f"Reading its {size / 1e6:.0f} MB of weights once takes {1e3 * limit:.1f} ms.\n")
    steps = [f"a prompt of {PROMPT}", *(f"a token after {held:,}" for held in CACHES)]
    header = ["runtime", *steps, "share of the reading rate", "error against float32"]
    print_table(header, [row(*pair) for pair in times.items()])
    print_table(["a new process", "seconds to 32 tokens", "peak memory, MB"], starts)


def main(arguments=()):
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--llama-bench", metavar="PROGRAM", help="llama.cpp's, built for this CPU")
    parser.add_argument("--gguf", action="append", default=[], metavar="NAME=FILE")
    options = parser.parse_args(arguments)
    files = dict(pair.partition("=")[::2] for pair in options.gguf)
    if bool(files) != bool(options.llama_bench) or files.keys() - {*options.names}:
        parser.error("give --llama-bench, and --gguf with the name of a model and its GGUF file")
    with tempfile.TemporaryDirectory() as cache:  # so that the first process compiles
        os.environ["REFCOMP_CACHE_DIR"] = cache
        for name in options.names:
            file = files.get(name)
            report(name, file and partial(llama_seconds, options.llama_bench, file))


if __name__ == "__main__":
    main(None)
