"""A language model with its cache of keys and values, exported to ONNX in standard operators.

python torch_decoder.py REPOSITORY example.npz model.onnx
"""

import sys
import warnings

import numpy as np
import torch
import transformers


class _Decoder(torch.nn.Module):
    """Takes new tokens and each layer's keys and values; gives logits and the longer cache."""

    def __init__(self, repository):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            repository, dtype=torch.float32
        )

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(input_ids, attention_mask, position_ids, cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(repository, example, path):
    """Write the model to `path`. The file `example` holds its inputs, by name and in order."""
    sample = np.load(example)
    ports = list(sample)
    tensors = [torch.from_numpy(sample[port]) for port in ports]
    free = torch.export.Dim.DYNAMIC
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Decoder(repository).eval(),
            (*tensors[:3], tensors[3:]),
            path,
            input_names=ports,
            output_names=["logits", *(p.replace("past_key_values", "present") for p in ports[3:])],
            dynamic_shapes=(*[{1: free}] * 3, [{2: free}] * len(ports[3:])),
            verbose=False,
        )


if __name__ == "__main__":
    export(*sys.argv[1:])
