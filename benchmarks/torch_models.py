"""The PyTorch side of `benchmarks.models`: the networks, and their export to ONNX.

python torch_models.py NAME EXPORTER example.npz model.onnx
"""

import sys
import warnings

import numpy as np
import torch
from torch import nn


class _Block(nn.Module):
    """A residual block, with the names that timm gives its weights."""

    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)
        shortcut = [nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x):
        y = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu()


class _ResNet18(nn.Module):
    def __init__(self):
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(_Block(before, after), _Block(after, after))
            for before, after in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.fc = nn.Linear(512, 1000)
        weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        self.load_state_dict(load_file(weights))

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class _Logits(nn.Module):
    """A model of the transformers library, as a function from one tensor to its logits."""

    def __init__(self, kind, repository, **options):
        import transformers

        super().__init__()
        self.model = getattr(transformers, kind).from_pretrained(repository)
        self.options = options

    def forward(self, x):
        return self.model(x, **self.options).logits


class _Tagger(nn.Module):
    """Two bidirectional LSTM layers, and a class for each step."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(32, 64, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(128, 10)

    def forward(self, x):
        return self.head(self.lstm(x)[0]).log_softmax(-1)


def _convolutions(before, after):
    return nn.Sequential(
        *(nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()),
        *(nn.Conv2d(after, after, 3, padding=1), nn.GroupNorm(4, after), nn.SiLU()),
    )


class _UNet(nn.Module):
    """Two levels. One goes up by a transposed convolution, and the other by interpolation."""

    def __init__(self):
        super().__init__()
        self.top, self.middle = _convolutions(3, 16), _convolutions(16, 32)
        self.bottom, self.pool = _convolutions(32, 64), nn.MaxPool2d(2)
        self.widen = nn.ConvTranspose2d(64, 32, 2, stride=2)
        self.stretch = nn.Upsample(scale_factor=2, mode="bilinear")
        self.join_middle, self.join_top = _convolutions(64, 32), _convolutions(48, 16)
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(self.pool(top))
        x = self.widen(self.bottom(self.pool(middle)))
        x = self.stretch(self.join_middle(torch.cat([middle, x], 1)))
        return self.head(self.join_top(torch.cat([top, x], 1)))


def _normalised(before, after, size=1, stride=1, groups=1):
    convolution = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    return convolution, nn.BatchNorm2d(after, momentum=None)


class _InvertedBlock(nn.Module):
    """Widens, filters each channel alone, weighs the channels by their means, and narrows."""

    def __init__(self, before, after, widening, size, stride):
        super().__init__()
        wide, narrow = before * widening, before // 4
        self.filter = nn.Sequential(
            *([*_normalised(before, wide), nn.SiLU()] if widening > 1 else []),
            *(*_normalised(wide, wide, size, stride, groups=wide), nn.SiLU()),
        )
        self.weigh = nn.Sequential(
            *(nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, narrow, 1), nn.SiLU()),
            *(nn.Conv2d(narrow, wide, 1), nn.Sigmoid()),
        )
        self.narrow = nn.Sequential(*_normalised(wide, after))

    def forward(self, x):
        y = self.filter(x)
        y = self.narrow(y * self.weigh(y))
        return x + y if x.shape[1:] == y.shape[1:] else y


def _efficientnet():
    """EfficientNet-B0 with random weights: few of its 81 convolutions have the same shape."""
    layers, before = [*_normalised(3, 32, 3, 2), nn.SiLU()], 32
    for after, widening, size, stride, count in (
        *((16, 1, 3, 1, 1), (24, 6, 3, 2, 2), (40, 6, 5, 2, 2), (80, 6, 3, 2, 3)),
        *((112, 6, 5, 1, 3), (192, 6, 5, 2, 4), (320, 6, 3, 1, 1)),
    ):
        for number in range(count):
            layers.append(_InvertedBlock(before, after, widening, size, 1 if number else stride))
            before = after
    layers += [*_normalised(before, 1280), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    network = nn.Sequential(*layers, nn.Linear(1280, 1000))
    with torch.no_grad():
        network(torch.randn(2, 3, 224, 224))  # sets the statistics, so the signal does not die
    return network


# How to make each network, and the names of the leading axes of its input that stay open.
_NETWORKS = {
    "resnet18": (_ResNet18, ["batch"]),
    "resnet50": (lambda: _Logits("ResNetForImageClassification", "microsoft/resnet-50"), ["batch"]),
    "efficientnet": (_efficientnet, ["batch"]),
    "distilgpt2": (
        lambda: _Logits("GPT2LMHeadModel", "distilbert/distilgpt2", use_cache=False),
        ["batch", "length"],
    ),
    "lstm": (_Tagger, ["batch", "length"]),
    "unet": (_UNet, ["batch"]),
}


def export(name, exporter, example, path):
    """Write a network to `path`. The file `example` holds an input, under its name."""
    make, open_axes = _NETWORKS[name]
    ((port, array),) = np.load(example).items()
    axes, dynamo = dict(enumerate(open_axes)), exporter == "dynamo"
    sizes = {"dynamic_shapes": (axes,)} if dynamo else {"dynamic_axes": {port: axes}}
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            make().eval(),
            (torch.from_numpy(array),),
            path,
            input_names=[port],
            output_names=["logits"],
            dynamo=dynamo,
            verbose=False,
            **sizes,
        )


if __name__ == "__main__":
    export(*sys.argv[1:])
