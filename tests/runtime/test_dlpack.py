"""An output must be the producer's own memory."""

from types import SimpleNamespace

import numpy as np
import pytest

import refcomp as rc
from tests.deploying import models
from tests.running import pipeline


def exporting(export):
    return SimpleNamespace(__dlpack__=export)


@pytest.mark.parametrize(
    "copy_of",
    [
        lambda array: exporting(lambda **options: array.__dlpack__(**options | {"copy": True})),
        lambda array: exporting(lambda **options: array.copy().__dlpack__(**options)),
    ],
    ids=["flagged", "silent"],
)
def test_a_copy_serves_as_an_input_but_not_as_an_output(copy_of):
    schedule, A, _, Q = pipeline((3,))
    function = rc.build(schedule, [A, Q], target="interp")
    a, q = np.ones(3, "float32"), np.zeros(3, "float32")
    function(copy_of(a), exporting(q.__dlpack__))
    assert q.tolist() == [3, 3, 3]
    with pytest.raises(rc.ArgumentError, match="exports a copy"):
        function(a, copy_of(q))
    executor = rc.compile(models.lookup()).executor()
    executor.run(**models.LOOKUP_INPUTS)
    with pytest.raises(rc.ArgumentError, match="exports a copy"):
        executor.get_output("found", copy_of(q))
