"""`refcomp conform`."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from refcomp.cli.arguments import Inputs, InputShapes, load_inputs, load_model
from refcomp.errors import ArgumentError

_BACKENDS = (
    "onnxruntime, openvino, tvm, tract, tinygrad, mnn, iree, onnx.reference, onnxslim, onnxscript, "
    "a target of refcomp's, an entry point, module:attribute, file.py:attribute, or exec:COMMAND."
)
_RESUME = "Go on with the campaign in --out, or discard it. By default, an unfinished one goes on."


def conform(
    backend: Annotated[str | None, Option(help=_BACKENDS)] = None,
    out: Annotated[Path, Option(help="The folder for reports and failures.")] = Path("conform"),
    ops: Annotated[str | None, Option(help="Only these operators, as Add,Relu.")] = None,
    opset: Annotated[int | None, Option(help="Only this opset.")] = None,
    dtypes: Annotated[str | None, Option(help="Only these dtypes, as float32,int8.")] = None,
    sources: Annotated[str | None, Option(help="Only some of nodes,graphs,standard.")] = None,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same cases.")] = 0,
    cases: Annotated[int | None, Option(help="How many cases to run.")] = None,
    minutes: Annotated[float | None, Option(help="How long to run cases, instead.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds for a case.", show_default="30")] = None,
    memory_gb: Annotated[
        float | None, Option(help="For the back end's process; 0 for any.", show_default="4")
    ] = None,
    allow: Annotated[
        list[str] | None, Option(help="ULP for a function or an operator, as exp=32 or Gelu=64.")
    ] = None,
    precision: Annotated[
        str | None, Option(help="What it computes float32 in: float16 or bfloat16.")
    ] = None,
    supports: Annotated[Path | None, Option(help="A YAML file of what it lacks.")] = None,
    probe: Annotated[Path | None, Option(help="Draft a file for --supports instead.")] = None,
    shrink_seconds: Annotated[
        float | None, Option(min=0, help="The longest to shrink a failure.", show_default="20")
    ] = None,
    baseline: Annotated[Path | None, Option(help="A report.json of known failures.")] = None,
    resume: Annotated[bool | None, Option("--resume/--restart", help=_RESUME)] = None,
    jobs: Annotated[int | None, Option(help="Cases at once.", show_default="all cores")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    export: Annotated[Path | None, Option(help="Write the cases to this folder instead.")] = None,
    model: Annotated[Path | None, Option(help="Find the first faulty node of this model.")] = None,
    input_shapes: InputShapes = None,
    inputs: Inputs = None,
) -> None:
    """Test an ONNX back end against the oracle, and shrink each failure to a small reproducer."""
    from refcomp import conformance
    from refcomp.conformance.overwrites import protect_folder

    common = _given(seed=seed, allowances=_allowances(allow or []), precision=precision)
    selection = _given(ops=ops, opset=opset, dtypes=dtypes, sources=sources, cases=cases)
    running = _given(timeout=timeout, memory_gb=memory_gb, shrink_seconds=shrink_seconds)
    running |= _given(baseline=baseline, supports=supports)
    campaign = _given(minutes=minutes, resume=resume, jobs=jobs, scheduler=scheduler)
    if model is None:
        _refuse(_given(inputs=inputs, input_shapes=input_shapes), "without --model")
    if export is not None:
        _refuse(running | campaign | _given(model=model, probe=probe), "with --export")
        print(f"Wrote {len(conformance.export(export, **common, **selection)):,} cases to {export}")
        return
    if backend is None:
        raise ArgumentError(f"--backend is needed: {_BACKENDS}")
    if probe is not None:
        options = _given(ops=ops, timeout=timeout, memory_gb=memory_gb)
        others = (
            selection | running | campaign | _given(model=model, allow=allow, precision=precision)
        )
        _refuse({name: x for name, x in others.items() if name not in options}, "with --probe")
        with _progress_bars() as progress:
            conformance.probe(backend, probe, **options, progress=progress)
        print(f"Wrote {probe}. Read it, correct it, and give it to --supports.")
        return
    with _stopping_with_a_report(out), _progress_bars() as progress:
        options = {**common, **running, "progress": progress}
        if model is None:
            report = conformance.conform(backend, out, **options, **selection, **campaign)
        else:
            _refuse(selection | campaign, "with --model")
            protect_folder(out, [model, inputs])
            loaded = load_model(model, input_shapes)
            report = conformance.locate(backend, loaded, out, inputs=load_inputs(inputs), **options)
    print(f"{report}\nReport: {out / 'report.html'}")
    raise typer.Exit(0 if report.ok else 1)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _refuse(options: dict[str, Any], when: str) -> None:
    for name in options:
        raise ArgumentError(f"--{name.replace('_', '-')} has no meaning {when}")


def _allowances(entries: list[str]) -> dict[str, float]:
    pairs = [entry.split("=") for listed in entries for entry in listed.split(",")]
    try:
        return {name.strip(): float(ulps) for name, ulps in pairs}
    except ValueError:
        raise ArgumentError(f"--allow looks like exp=32, not {' '.join(entries)}") from None


@contextmanager
def _stopping_with_a_report(out: Path) -> Iterator[None]:
    """SIGTERM, as from a CI server's time limit, stops a campaign as Ctrl-C does."""

    def interrupt(number: int, frame: Any) -> None:
        signal.signal(number, usual)  # a second one does not wait for the report
        raise KeyboardInterrupt(number)

    usual, start = signal.signal(signal.SIGTERM, interrupt), time.time()
    try:
        yield
    except KeyboardInterrupt as stop:
        if (page := out / "report.html").exists() and page.stat().st_mtime >= start:
            print(f"Interrupted. The report so far: {page}", file=sys.stderr)
        raise typer.Exit(128 + (stop.args[0] if stop.args else signal.SIGINT)) from None
    finally:
        signal.signal(signal.SIGTERM, usual)


@contextmanager
def _progress_bars() -> Iterator[Any]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, tasks = Console(stderr=True), {}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:

        def show(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done)

        yield show
