"""Ask a language model a question, and print its answer as it comes.

    pip install tokenizers jinja2
    python examples/chat.py FOLDER "Why is the sky blue?"

The folder holds model.onnx, which takes and gives a cache of keys and values, and the files of its
tokenizer. `python -m onnxruntime_genai.models.builder` writes such a folder.
"""

import argparse
import json
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from refcomp import backend


def prompt_for(question, folder, settings):
    """The question in the form that the model was trained on."""
    file = folder / "chat_template.jinja"
    text = file.read_text("utf-8") if file.exists() else settings["chat_template"]
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(text)
    messages = [{"role": "user", "content": question}]
    return template.render({**settings, "messages": messages, "add_generation_prompt": True})


def empty_cache(inputs, folder):
    """Each layer's keys and values, as (1 sequence, heads, 0 tokens, width)."""
    cache = {}
    for port in inputs:
        if port.name.startswith("past_key_values"):
            declared = port.type.tensor_type
            _, heads, _, width = (axis.dim_value for axis in declared.shape.dim)
            if not width:  # the builder leaves it open, and writes it beside the model
                settings = json.loads((folder / "genai_config.json").read_text("utf-8"))
                width = settings["model"]["decoder"]["head_size"]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
            cache[port.name] = np.zeros((1, heads, 0, width), dtype)
    return cache


def likeliest_tokens(folder, tokens):
    """What follows `tokens`, one at a time and without end."""
    path = folder / "model.onnx"
    inputs = onnx.load(path, load_external_data=False).graph.input
    model = backend.prepare(path, state={"past_key_values.*": "present.*"})
    cache, seen = empty_cache(inputs, folder), 0
    while True:
        positions = seen + np.arange(len(tokens))
        seen += len(tokens)
        known = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, seen), np.int64),
            "position_ids": positions[None],
            **cache,
        }
        outputs = model.run({port.name: known[port.name] for port in inputs if port.name in known})
        cache = {}  # from now on the model keeps it
        tokens = [int(outputs["logits"][0, -1].argmax())]
        yield tokens[0]


def answer(folder, question, most_tokens):
    """The pieces of the answer's text."""
    settings = json.loads((folder / "tokenizer_config.json").read_text("utf-8"))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(prompt_for(question, folder, settings), add_special_tokens=False)
    end, text = tokenizer.token_to_id(settings["eos_token"]), DecodeStream(skip_special_tokens=True)
    for token in islice(likeliest_tokens(folder, prompt.ids), most_tokens):
        if token == end:
            return
        yield text.step(tokenizer, token) or ""  # a token may end within a character


def main():
    parser = argparse.ArgumentParser(description="Ask a language model a question.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=256, help="the longest answer")
    options = parser.parse_args()
    for piece in answer(options.folder, options.question, options.tokens):
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
