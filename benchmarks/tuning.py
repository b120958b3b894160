"""What a minute of tuning adds to the automatic schedules."""

import tempfile
from pathlib import Path

import refcomp as rc
from benchmarks import models
from benchmarks.timing import medians, print_table, require_close

SECONDS = 60


def measure(name):
    feeds = models.inputs(name)
    model = rc.load(models.path(name), {key: x.shape for key, x in feeds.items()})
    with tempfile.TemporaryDirectory() as folder:
        records = rc.tune(model, tuning_records=Path(folder, "records"), seconds=SECONDS)
        trials = len(records.read_text().splitlines())
        default, tuned = (rc.backend.prepare(model, tuning_records=r) for r in (None, records))
    require_close(tuned.run(feeds)[0], default.run(feeds)[0])
    contenders = {"default": lambda: default.run(feeds), "tuned": lambda: tuned.run(feeds)}
    before, after = medians(contenders, seconds=4, turns=50).values()
    return name, trials, f"{before / after:.2f}"


if __name__ == "__main__":
    rows = [measure(name) for name in ("resnet18", "minilm")]
    print_table(["model", "trials", "ratio"], rows)
