import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import refcomp as rc
from refcomp import te
from refcomp.cli.main import main
from refcomp.kernels.scheduling.records import Measurement, Records, append_lines
from refcomp.runtime import host
from refcomp.te import loops
from refcomp.tuning import measurement, tuner
from refcomp.tuning.tasks import Task, template_task
from refcomp.tuning.trials import TuneOptions
from tests.tuning.programs import QUICK, dense, doubling, record


@pytest.fixture
def path(tmp_path):
    return tmp_path / "records.jsonl"


@pytest.fixture
def jobs(monkeypatch):
    """Each trial that is sent off. None is run: a kernel's time is the number in its key."""
    sent = []

    class Pretending:
        def completed(self, function, tasks):
            for task in tasks:
                if function is measurement.time_default:
                    yield task.key, float(task.key)
                else:
                    sent.append(task)
                    yield task.schedule, Measurement(2.0, 1.0)

    @contextmanager
    def open_cluster(*arguments, **options):
        yield Pretending()

    monkeypatch.setattr(tuner, "open_cluster", open_cluster)
    return sent


def wide():
    return doubling(range(1, 41))


def test_a_model_is_tuned_within_its_budget(path):
    assert rc.tune(dense(), tuning_records=path, trials=3, **QUICK) == path
    records = list(Records(path))
    assert len({(record.setting, record.schedule) for record in records}) == len(records) == 3
    assert all(not record.outcome.error and record.outcome.seconds > 0 for record in records)
    assert {record.setting.cpu for record in records} == {host.cpu()}


def test_wrong_and_illegal_candidates_get_no_time(path):
    def template():
        flaw = rc.knob("flaw", ["none", "wrong", "illegal", "reshaped"])
        A = te.placeholder((9 if flaw == "reshaped" else 8,), name="A")
        B = te.compute((8,), lambda i: A[i] * (3 if flaw == "wrong" else 2), name="B")
        s = te.create_schedule(B)
        s[B].split(B.op.axis[0], 0 if flaw == "illegal" else 2)
        return s, [A, B]

    with pytest.warns(UserWarning, match="is wrong"):
        rc.tune(template, tuning_records=path, **QUICK)
    errors = {r.picks["flaw"]: r.outcome.error.partition(":")[0] for r in Records(path)}
    assert errors == {1: "MismatchError", 2: "ScheduleError", 3: "ArgumentError"}


def test_a_candidate_that_hangs_costs_one_trial(path):
    def template():
        def copy(ins, outs):
            outs[0][0] = ins[0][0]
            if rc.knob("hangs", [False, True]):
                with loops.while_(outs[0][0] >= 0):
                    outs[0][0] = (outs[0][0] + 1) % 7

        A = te.placeholder((1,), "int32", name="A")
        B = te.extern((1,), [A], copy, reference=lambda a: a)
        return te.create_schedule(B), [A, B]

    rc.tune(template, tuning_records=path, inputs={"A": [1]}, timeout=0.5)
    assert [r.outcome.error for r in Records(path)] == ["WorkerTimeout: no answer within 0.5 s"]


def test_an_interrupted_run_keeps_its_trials_and_is_resumed(path, jobs, monkeypatch):
    def interrupting(path, documents):
        append_lines(path, documents)
        if len(jobs) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tuner, "append_lines", interrupting)
        rc.tune(wide, tuning_records=path)
    assert len(list(Records(path))) == 3
    rc.tune(wide, tuning_records=path)
    assert sorted(r.picks["width"] for r in Records(path)) == list(range(1, 40))


def test_prior_records_are_merged_in_once_and_set_the_time_to_beat(path, tmp_path, jobs):
    append_lines(tmp_path / "prior", [record(template_task(doubling, {}), {"width": 1}, 0.25)])
    for _ in range(2):
        rc.tune(doubling, tuning_records=path, prior_records=tmp_path / "prior")
    assert [r.picks for r in Records(path)] == [{"width": 1}, {"width": 2}]
    assert [job.to_beat for job in jobs] == [0.25]


def test_the_heaviest_kernels_go_first_and_get_most(jobs):
    program = template_task(wide, {}).program
    tasks = [Task("light", "10", program), Task("often", "3", program, calls=10)]
    target = tuner.tuning_target("numba", options := TuneOptions(trials=20))
    list(tuner.run_tasks(tasks, target, options, Records(), start=0))
    assert [job.baseline.key for job in jobs] == ["3"] * 15 + ["10"] * 5


@pytest.mark.parametrize(("limit", "count"), [({"early_stopping": 3}, 3), ({"seconds": 1e-9}, 1)])
def test_a_search_stops_when_it_is_fruitless_or_late(path, jobs, limit, count):
    rc.tune(wide, tuning_records=path, **limit)
    assert len(jobs) == count


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (doubling, {"trials": 0}, "trials must be a whole number above 0"),
        (doubling, {"seconds": float("nan")}, "seconds must be a number"),
        (doubling, {"tuner": "best"}, "use guided, random, gridsearch"),
        (doubling, {"trails": 1}, "no option trails"),
        (doubling, {"target": "interp"}, "can be tuned, not interp"),
        (doubling, {"prior_records": "absent"}, "no file of tuning records"),
        (3, {}, "a model, output tensors or a template"),
        (lambda: None, {}, r"must return \(schedule, args\)"),
        (lambda: doubling([]), {}, "at least one option"),
        (te.placeholder((te.var("n"),)) + 1, {}, "fixed shape"),
    ],
)
def test_bad_arguments_are_refused(path, subject, options, message):
    with pytest.raises(rc.RefcompError, match=message):
        rc.tune(subject, tuning_records=path, **options)


def test_the_command_tunes_a_scripts_template(path, jobs, monkeypatch, capsys):
    script = f"{Path(__file__).with_name('programs.py')}:doubling"
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", ["refcomp", "tune", script, "-o", str(path), "--tuner=xgb"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert "doubling: the default stays after 2 trials" in capsys.readouterr().out
    assert {r.setting.workload for r in Records(path)} == {template_task(doubling, {}).key}


@pytest.mark.peers
def test_a_dask_cluster_measures_on_its_workers_with_the_targets_cpu(path):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster:
        rc.tune(doubling, tuning_records=path, scheduler=cluster.scheduler_address, **QUICK)
        with pytest.raises(rc.ArgumentError, match=f"has the CPU penryn.*{host.cpu()}"):
            rc.tune(doubling, "llvm -mcpu=penryn", path, scheduler=cluster.scheduler_address)
    assert sorted(r.picks["width"] for r in Records(path) if not r.outcome.error) == [1, 2]


def test_a_model_with_open_sizes_is_tuned_for_the_kernels_that_it_runs(path, compiled):
    model = dense()
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "rows"
    rc.tune(model, tuning_records=path, trials=2, **QUICK)
    records = list(Records(path))
    assert len(records) == 2 and all(record.outcome.seconds > 0 for record in records)
    rc.backend.prepare(model, tuning_records=path).run([[[0.0] * 32] * 3])
    keys = {call.source.workload.key for call in compiled[-1].calls}
    assert {record.setting.workload for record in records} <= keys
