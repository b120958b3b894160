"""Which ARM machines take code that was compiled for another."""

import pytest

import refcomp as rc
from refcomp.lowering.target import Target
from refcomp.runtime import host

LINUX, MACOS = "aarch64-linux-gnu", "arm64-apple-darwin24.1.0"


@pytest.mark.parametrize(
    ("triple", "compiled_for", "here", "detected", "lacking"),
    [
        (LINUX, "neoverse-n1", "neoverse-v1", ["+neon", "+sve"], ""),
        (LINUX, "neoverse-n1", "ampere1", ["+neon", "+dotprod"], ""),
        (LINUX, "neoverse-n1", "cortex-a72", ["+neon"], "dotprod"),
        (LINUX, "neoverse-v1", "neoverse-n1", ["+neon"], "i8mm, sve"),
        (LINUX, "neoverse-v1", "neoverse-v2", ["+neon", "-sve"], "sve"),
        (LINUX, "neoverse-n2", "neoverse-v1", ["+neon", "+sve"], "sve2"),
        (MACOS, "generic", "apple-m9", [], ""),
        (MACOS, "apple-m1", "apple-m3", [], ""),
        (MACOS, "apple-m3", "apple-m1", [], "i8mm"),
    ],
)
def test_code_runs_wherever_its_features_are(
    monkeypatch, triple, compiled_for, here, detected, lacking
):
    requirements = Target("numba", compiled_for, (), triple).requirements
    for name, value in {"triple": triple, "cpu": here, "features": tuple(detected)}.items():
        monkeypatch.setattr(host, name, lambda value=value: value)
    if lacking:
        with pytest.raises(rc.UnsupportedError, match=f"lacks {lacking};"):
            requirements.check("it")
    else:
        requirements.check("it")
