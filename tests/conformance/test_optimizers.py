from pathlib import Path

import pytest

from refcomp import conformance
from refcomp.conformance import adapter_host
from refcomp.conformance.backends import adapter_for
from refcomp.errors import UnsupportedError
from tests.conformance.test_calls import calls_of

OPTIMIZERS = Path(__file__).with_name("optimizers.py")


def outputs_after(name, monkeypatch):
    """As the worker gets them, but in this process."""
    monkeypatch.setattr(adapter_host, "_adapter", {})
    monkeypatch.syspath_prepend(OPTIMIZERS.parent)
    adapter_host.load(adapter_for(f"{OPTIMIZERS}:{name}").source())
    case = calls_of(3, 2)
    calls = adapter_host.execute(case.model.SerializeToString(), case.calls)
    return [y.tolist() for (y,) in calls]


@pytest.mark.parametrize("name", ["keep", "name_the_nodes"])
def test_the_oracle_runs_what_an_optimizer_gives(name, monkeypatch):
    assert outputs_after(name, monkeypatch) == [[-1, -2, -3], [-2, -3]]


@pytest.mark.filterwarnings("ignore:the output 'y' is declared")
@pytest.mark.parametrize(
    ("name", "symptom", "message"),
    [
        ("fix_the_sizes", "interface", "float[n0] x is now float[3] x"),
        ("fix_the_outputs_sizes", "interface", "y has the shape (2,), but is now declared"),
        ("rename_the_output", "interface", "the outputs were ['y'], and are now ['z']"),
        ("lose_the_node", "invalid model", "is not an output of any node"),
    ],
)
def test_a_changed_interface_or_an_invalid_model_is_a_fault(name, symptom, message, monkeypatch):
    with pytest.raises(adapter_host.BreachError) as caught:
        outputs_after(name, monkeypatch)
    assert caught.value.args[0] == symptom and message in caught.value.args[1]


def test_an_operator_that_the_oracle_lacks_is_no_fault(monkeypatch):
    with pytest.raises(UnsupportedError, match="acme"):
        outputs_after("use_its_own_operator", monkeypatch)


def test_an_optimizer_that_changes_values_is_a_mismatch():
    outcome = conformance.verdict(f"{OPTIMIZERS}:change_the_operator", calls_of(3))
    assert (outcome.verdict, outcome.symptom) == ("mismatch", "values")


@pytest.mark.peers
@pytest.mark.parametrize("peer", ["onnxslim", "onnxscript"])
def test_a_peer_optimizer_keeps_a_plain_model(peer):
    assert conformance.verdict(peer, calls_of(3, 5)).verdict == "pass"
