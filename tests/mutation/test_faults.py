"""Each pass has a fault that still applies, and a few of the faults are tried."""

from itertools import chain

import pytest

from refcomp.compiler.pipeline import graph_passes
from refcomp.kernels.scheduling.scheduler import machine_for
from refcomp.lowering import pipeline
from refcomp.lowering.custom_passes import pass_name
from refcomp.lowering.target import Target
from tests.mutation.campaign import outcome
from tests.mutation.faults import GRAPH_FAULTS, LOWERING_FAULTS, Fault
from tests.mutation.planting import planted


def test_every_pass_has_a_fault():
    native = (pipeline.native_passes(Target.parse(kind), False) for kind in ("numba", "c"))
    on_loops = chain(pipeline.DEFAULT_PASSES, *native)
    assert {fault.site for fault in LOWERING_FAULTS} == set(map(pass_name, on_loops))
    on_graphs = graph_passes(machine_for("numba"), strict=False)
    assert {fault.site for fault in GRAPH_FAULTS} == {*on_graphs, "memory"}


@pytest.mark.parametrize("fault", GRAPH_FAULTS + LOWERING_FAULTS, ids=lambda f: f.description)
def test_each_fault_still_applies(fault):
    with planted(fault):
        pass


def test_a_fault_that_no_longer_applies_is_an_error():
    with pytest.raises(LookupError, match="occurs 0 times"), planted(Fault("", "", "§", "")):
        pass


@pytest.mark.parametrize(
    "fault",
    [fault for fault in GRAPH_FAULTS if fault.site in ("pack constants", "memory")],
    ids=lambda f: f.description,
)
def test_a_quantised_model_shows_a_fault_in_packing_or_memory(fault):
    assert outcome(fault, "quantised") == "caught"


def test_a_constant_is_checked_as_it_was_made_though_it_is_let_go_of():
    (fault,) = (f for f in GRAPH_FAULTS if f.site == "fold constants")
    assert outcome(fault, "float32") == "caught"


def test_verify_finds_a_load_that_is_safe_only_while_one_arm_runs():
    (fault,) = (f for f in LOWERING_FAULTS if f.site == "mask_conditionals" and f.is_unsafe)
    assert outcome(fault, "float32") == "caught"
