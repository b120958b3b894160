"""Kernels on the OpenCL device, which is PoCL unless there is a GPU."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refcomp as rc
from refcomp import kernels, te
from refcomp.kernels.scheduling.keys import schedule_key
from refcomp.kernels.scheduling.records import Records
from refcomp.runtime.devices.opencl import open_device
from tests.lowering.codegen.opencl.campaign import try_program
from tests.lowering.gpu import edge_cases, schedules

pytestmark = pytest.mark.peers


def automatic(inputs, output, **options):
    return rc.build(rc.auto_schedule(output, "opencl"), [*inputs, output], "opencl", **options)


@pytest.fixture(scope="module")
def add():
    return rc.build(*schedules.vector_add(), target="opencl")


@pytest.mark.parametrize("make", schedules.CLASSICS)
def test_the_classic_schedules_agree_with_the_oracle(make):
    s, args = make()
    rc.check(s, args, target="opencl", sizes=schedules.sizes_for(args))


def test_random_programs_agree_with_the_oracle():
    assert sum(map(try_program, range(8))) >= 6


@pytest.mark.parametrize("dtype", edge_cases.DTYPES)
def test_edge_cases_keep_their_meaning(dtype):
    edge_cases.assert_kept(dtype, lambda *program: rc.build(*program, target="opencl"))


@pytest.mark.parametrize(("dtype", "strict"), [("bfloat16", False), ("float64", True)])
def test_math_functions_and_scalars_agree_with_the_oracle(dtype, strict):
    x, scale = te.placeholder((5,), dtype), te.var("scale", dtype)
    y = te.compute((5,), lambda i: te.erf(x[i]) * te.sin(scale) + te.round(te.sqrt(abs(x[i]))))
    options = {"target": "opencl", "strict": strict, "inputs": {scale: 0.75}}
    rc.check(rc.auto_schedule(y, "opencl"), [x, scale, y], **options)


COUNTS = {
    "a cast constant": lambda data, scale: te.const(7.5).astype("int32") % 4 + 2,
    "a float argument": lambda data, scale: (scale * 2).astype("int32"),
    "data": lambda data, scale: data[0],
}


@pytest.mark.parametrize("count", COUNTS.values(), ids=COUNTS)
@pytest.mark.parametrize("is_staged", [False, True])
def test_the_device_works_out_a_loop_around_launches(count, is_staged):
    x, data, scale = te.placeholder((8, 4)), te.placeholder((1,), "int32"), te.var("s", "float32")
    k = te.reduce_axis((0, te.min(count(data, scale), 8)))
    twice = te.compute(x.shape, lambda i, j: 2 * x[i, j])
    y = te.compute((4,), lambda j: te.sum(twice[k, j], axis=k))
    s = te.create_schedule(y.op)
    outer, inner = s[y].split(k, 3)
    s[y].reorder(outer, inner, y.op.axis[0])
    schedules.bind(s[y], thread_x=y.op.axis[0])
    s[twice].compute_at(s[y], outer) if is_staged else s[twice].compute_inline()
    values, out = np.arange(32, dtype="float32").reshape(8, 4), np.empty(4, "float32")
    module = rc.build(s, [x, data, scale, y], "opencl")
    module(values, np.array([5], "int32"), 2.5, out)
    assert '"read"' in module.get_source()
    np.testing.assert_array_equal(out, 2 * values[:5].sum(0))


def test_names_that_opencl_keeps_for_itself_stay_names():
    names = "global", "float4", "get_local_id", "status", "half", "a */\n#error"
    inputs = [te.placeholder((4,), name=name) for name in names]
    y = te.compute((4,), lambda kernel: sum(x[kernel] for x in inputs), name="barrier")
    automatic(inputs, y, name="local")(*np.ones((6, 4), "float32"), out := np.empty(4, "float32"))
    assert out.tolist() == [6] * 4


def test_a_vectorized_loop_is_a_vector_whether_or_not_its_loads_are_along_it():
    a, b = te.placeholder((8, 8), name="a"), te.placeholder((8, 8), name="b")
    c = te.compute((8, 8), lambda i, j: a[i, j] * b[j, i] + a[i, 0], name="c")
    s = te.create_schedule(c.op)
    s[c].vectorize(s[c].split(c.op.axis[1], 4)[1])
    schedules.bind(s[c], thread_x=c.op.axis[0])
    text = rc.build(s, [a, b, c], "opencl").get_source()
    assert text.count("vload4(") == text.count("vstore4(") == 1
    rc.check(s, [a, b, c], target="opencl")


def test_device_arrays_are_used_where_they_are_and_mix_with_host_arrays(add):
    import pyopencl.array

    a = np.arange(11, dtype="float32")
    b, c = (pyopencl.array.to_device(rc.opencl_queue(), 2 * a) for _ in range(2))
    add(a, b, c)
    add(c, b, c)
    np.testing.assert_array_equal(c.get(), 5 * a)
    add(a[:3], b[1:4], b[5:8])
    assert b.get()[4:9].tolist() == [8, 2, 5, 8, 16]
    with pytest.raises(rc.ArgumentError, match="not contiguous"):
        add(a[:6], b[::2], c[:6])
    with pytest.raises(rc.ArgumentError, match="overlaps"):
        add(a[:8], c[1:9], c[:8])
    foreign = pyopencl.CommandQueue(pyopencl.Context([rc.opencl_queue().device]))
    with pytest.raises(rc.ArgumentError, match="opencl_queue"):
        add(a, b, pyopencl.array.to_device(foreign, a))


def test_threads_share_a_module_at_any_size_and_none(add):
    def doubled(size):
        add(x := np.arange(size, dtype="float32"), x, y := np.empty_like(x))
        return y.tolist() == list(range(0, 2 * size, 2))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(doubled, range(60)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_child_of_a_fork_is_refused_and_does_not_hang(add):
    def child():
        with pytest.raises(rc.UnsupportedError, match="spawn"):
            add(*np.zeros((3, 4), "float32"))

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join()
    assert process.exitcode == 0


def test_a_thread_with_a_bad_index_still_comes_to_the_barriers():
    x, at = te.placeholder((4,), name="x"), te.placeholder((8,), "int32")
    taken = kernels.take(x, at, 0)
    y = te.compute((8,), lambda i: taken[7 - i])
    s = te.create_schedule(y.op)
    schedules.bind(s[y], thread_x=y.op.axis[0])
    s[taken].set_scope("shared")
    s[taken].compute_at(s[y], y.op.axis[0])
    schedules.bind(s[taken], thread_x=taken.op.axis[0])
    reverse = rc.build(s, [x, at, y], target="opencl")
    assert "return;" not in reverse.get_source() and "barrier(" in reverse.get_source()
    values, result = np.arange(4, dtype="float32"), np.zeros(8, "float32")
    with pytest.raises(rc.ArgumentError, match="out of range"):
        reverse(values, np.array([0, 1, 2, 1 << 30] * 2, "int32"), result)
    reverse(values, np.array([0, 1, 2, 3] * 2, "int32"), result)
    assert result.tolist() == [3, 2, 1, 0] * 2


def test_a_bad_index_in_a_named_value_between_barriers_is_an_error():
    x, at = te.placeholder((2, 4), name="x"), te.placeholder((8,), "int32")
    k = te.reduce_axis((0, 2))
    both = te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *_: (0.0, 0.0))
    y, z = te.compute((8,), lambda i: both((x[k, at[i]], x[k, 0]), axis=k))
    s = te.create_schedule(y.op)
    schedules.bind(s[y], thread_x=y.op.axis[0])
    s[s.cache_read(x, "shared", [y])].compute_at(s[y], k)
    gather = rc.build(s, [x, at, y, z], target="opencl")
    values, results = np.arange(8, dtype="float32").reshape(2, 4), np.zeros((2, 8), "float32")
    with pytest.raises(rc.ArgumentError, match="out of range"):
        gather(values, np.array([0, 1, 2, 1 << 30] * 2, "int32"), *results)
    gather(values, np.array([0, 1, 2, 3] * 2, "int32"), *results)
    assert results.tolist() == [[4, 6, 8, 10] * 2, [4] * 8]


def test_buffers_too_large_for_all_the_threads_of_a_block_lie_in_global_memory():
    x = te.placeholder((1024, 4000))
    doubled = te.compute(x.shape, lambda i, j: 2 * x[i, j])
    y = te.compute(x.shape, lambda i, j: doubled[i, 3999 - j])
    s = te.create_schedule(y.op)
    schedules.bind(s[y], thread_x=y.op.axis[0])
    s[doubled].compute_at(s[y], y.op.axis[0])
    values = np.arange(1024 * 4000, dtype="float32").reshape(1024, 4000)
    rc.build(s, [x, y], target="opencl")(values, result := np.empty_like(values))
    np.testing.assert_array_equal(result, 2 * values[:, ::-1])


def test_a_launch_is_held_to_the_limits_of_the_device():
    most = open_device().limits.threads
    with pytest.raises(rc.ScheduleError, match=rf"schedules\.py:\d+.* allows {most}"):
        rc.build(*schedules.vector_add(4 * most, threads=2 * most), target="opencl")


def test_a_binary_is_cached_by_device_and_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("REFCOMP_CACHE_DIR", str(tmp_path))
    device, compiled = open_device(), []
    from_source = device._from_source
    monkeypatch.setattr(device, "_from_source", lambda t: compiled.append(t) or from_source(t))

    def compilations():
        rc.build(*schedules.vector_add(), target="opencl")(*(x := np.ones((3, 4), "float32")))
        assert x[2].tolist() == [2] * 4
        return len(compiled)

    assert [compilations(), compilations()] == [1, 1]
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert compilations() == 2
    monkeypatch.setattr(device, "identity", f"{device.identity}, updated")
    assert compilations() == 3


def test_the_tuner_searches_work_groups_and_tiles(tmp_path):
    c = kernels.matmul(te.placeholder((32, 32)), te.placeholder((32, 32)))
    path = rc.tune(c, "opencl", tmp_path / "records.jsonl", trials=3, tuner="random", timeout=100)
    records = list(Records(path))
    assert len({r.schedule for r in records if r.outcome.seconds}) == 3
    assert {"threads", "each"} <= {name.split()[-1] for r in records for name in r.picks}
    assert {r.setting.target for r in records} == {f"opencl on {open_device().name}"}
    text = path.read_text().replace('"confirmed": true', '"confirmed": false')
    path.write_text(text.replace('"confirmed": false', '"confirmed": true', 1))
    assert schedule_key(rc.auto_schedule(c, "opencl", tuning_records=path)) == records[0].schedule
