import json
from pathlib import Path

import numpy as np
import pytest

import refcomp as rc
from refcomp import backend, te
from refcomp.compiler import kernel_builder
from refcomp.kernels.scheduling import Choices
from refcomp.kernels.scheduling.keys import schedule_key
from refcomp.kernels.scheduling.records import Measurement, Records, append_lines
from refcomp.lowering.target import Target
from refcomp.tuning.tasks import tasks_of
from tests.tuning.programs import dense, doubling, record

STORED = Path(__file__).parent.parent / "stored" / "tuning_records.jsonl"


def tasks(subject):
    return tasks_of(subject, Target.parse(), False, {})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "records.jsonl"


def width(*paths):
    schedule, (_, B) = rc.tuned(doubling, list(paths))
    return schedule[B].leaf_iter_vars[-1].extent.value


def second_option(task):
    task.program(choices := Choices())
    return {next(iter(choices.space)): 1} if choices.space else {}


def test_a_stored_file_opens():
    failed, won = Records(STORED)
    assert failed.outcome.error.startswith("WorkerTimeout")
    assert (won.picks, won.outcome) == ({"width": 2}, Measurement(0.001, 0.004, True))


def test_the_fastest_confirmed_record_of_several_files_is_applied(path, tmp_path):
    (task,) = tasks(doubling)
    append_lines(path, [record(task, {"width": 1}, 0.7), record(task, {"width": 2}, 0.1, False)])
    assert width(path) == 4
    append_lines(tmp_path / "more", [record(task, {"width": 2}, 0.6)])
    assert width(path, tmp_path / "more") == 8


def test_the_default_stays_without_a_confirmed_record(path):
    append_lines(path, [record(*tasks(doubling), {"width": 1}, confirmed=False)])
    assert width(path) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"cpu": "another"},
        {"target": "another"},
        {"threads": 1000},
        {"strict": True},
        {"default": "of another release"},
        {"schedule": "of another release"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_record_from_other_conditions_is_left_unused_with_a_warning(path, change):
    append_lines(path, [record(*tasks(doubling), {"width": 1}, **change)])
    with pytest.warns(UserWarning, match="Tune again"):
        assert width(path) == 1


def test_a_pick_whose_option_has_moved_is_left_unused(path):
    append_lines(path, [record(*tasks(doubling), {"width": 1})])
    with pytest.warns(UserWarning, match="Tune again"):
        schedule, _ = rc.tuned(lambda: doubling([1, 2, 4]), path)
    assert schedule_key(schedule) == schedule_key(doubling()[0])


def test_times_from_another_cpu_are_not_compared(path):
    (task,) = tasks(doubling)
    append_lines(path, [record(task, {"width": 1}, 0.9), record(task, {"width": 2}, 0.1, cpu="z")])
    assert width(path) == 4


def test_auto_schedule_knows_a_kernel_that_was_defined_again(path):
    def sums():
        A, r = te.placeholder((64, 512), name="A"), te.reduce_axis((0, 512), name="r")
        return te.compute((64,), lambda i: te.sum(A[i, r], axis=r), name="B")

    (task,) = tasks(sums())
    append_lines(path, [written := record(task, second_option(task))])
    applied = schedule_key(rc.auto_schedule(sums(), tuning_records=path))
    assert applied == written["schedule"] != written["default"]


def test_prepare_and_compile_use_a_models_records(path, monkeypatch, tmp_path):
    monkeypatch.setenv("REFCOMP_CACHE_DIR", str(tmp_path))
    model, x = dense(), np.ones((16, 32), "float32")
    written = [record(task, picks) for task in tasks(model) if (picks := second_option(task))]
    append_lines(path, written)
    used, lower = [], kernel_builder.lower_workload
    monkeypatch.setattr(kernel_builder, "lower_workload", lambda *a: used.append(a[3]) or lower(*a))

    (found,) = backend.prepare(model, tuning_records=path).run([x])
    assert used == [document["picks"] for document in written] != []
    np.testing.assert_allclose(found, backend.run_model(model, [x], target="numpy")[0], atol=1e-5)
    used.clear()
    rc.compile(model, tuning_records=path, dump_code="ir", package_path=tmp_path / "model.tar")
    assert used[: len(written)] == [document["picks"] for document in written]


def test_a_cut_last_line_costs_only_itself(path):
    line = json.dumps(document := record(*tasks(doubling), {"width": 1}))
    for length in (1, 20, len(line) - 1, len(line)):
        path.write_text(f"{line}\n{line[:length]}")
        whole = 1 + (length == len(line))
        assert len(list(Records(path))) == whole
        append_lines(path, [document])
        assert path.read_text() == f"{line}\n" * (whole + 1)


def test_a_bom_blank_lines_and_crlf_change_nothing(path):
    path.write_bytes(b"\xef\xbb\xbf" + STORED.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert list(Records(path)) == list(Records(STORED))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 1', b'"version": 2', ":1 has format version 2"),
        (b'"threads": 2', b'"threads": "2"', ":1 is malformed"),
        (b"0.001", b"NaN", ":2 is malformed: its times must be positive"),
        (b'"picks"', b'"other"', "lacks 'picks'"),
        (b"}\n{", b"\n{", ":1 is malformed"),
        (b"{", b"\xff", "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_and_left_as_it_is(path, old, new, message):
    path.write_bytes(content := STORED.read_bytes().replace(old, new))
    with pytest.raises(rc.FormatError, match=message):
        rc.tune(doubling, tuning_records=path)
    assert path.read_bytes() == content
