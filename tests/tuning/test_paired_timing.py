import numpy as np
import pytest

from refcomp.tuning import paired_timing
from refcomp.tuning.paired_timing import TimingSetup, judge

COURSE = TimingSetup([("x", (3,), "int8"), ("w", (5, 5), "float32")], [1], 1000, 1, 5, 0)


def test_a_drifting_clock_does_not_change_the_ratio():
    outcome = judge([(0.9 * time, time) for time in range(1, 21)], is_final=True)
    assert outcome.ratio == pytest.approx(0.9)
    assert outcome.confirmed


@pytest.mark.parametrize(
    "ratios", [[0.99] * 20, [0.5] * 12 + [1.5] * 8], ids=["slight", "unsteady"]
)
def test_only_a_clear_win_is_confirmed(ratios):
    assert not judge([(ratio, 1.0) for ratio in ratios], is_final=True).confirmed


@pytest.mark.parametrize(
    ("runs", "to_beat", "ratio", "confirmed"),
    [([0.5, 1.1], 1, 1.1, False), ([0.5, 0.8], 1, 0.8, True), ([0.7], 0.6, 0.7, False)],
    ids=["lucky", "real", "not the best"],
)
def test_a_leader_is_judged_by_its_second_run_alone(monkeypatch, runs, to_beat, ratio, confirmed):
    remaining = iter(runs)
    monkeypatch.setattr(
        paired_timing, "_rounds", lambda *given: [(next(remaining), 1.0)] * given[4]
    )
    outcome = paired_timing.race(None, None, COURSE, {}, to_beat)
    assert (outcome.ratio, outcome.confirmed) == (ratio, confirmed)


def test_a_copy_of_the_weights_comes_back_only_after_the_models_footprint():
    weights = np.arange(25, dtype="float32").reshape(5, 5)
    memory = paired_timing._Memory(COURSE, {1: weights})
    addresses = [memory.next_weights()[1] for _ in range(20)]
    assert len(set(addresses[:10])) == 10
    assert addresses[:10] == addresses[10:]
    assert all(address % 64 == 0 for address in addresses)
    assert all(copy[:100].tobytes() == weights.tobytes() for copy in memory._copies[1])
