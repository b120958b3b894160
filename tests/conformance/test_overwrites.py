import shutil
from pathlib import Path

import pytest

import refcomp as rc
from refcomp import conformance
from refcomp.conformance.overwrites import protect_folder

WRONG = f"{Path(__file__).with_name('unruly.py')}:wrong"
NEG = {"ops": "Neg", "dtypes": "float32", "sources": "nodes", "jobs": 1, "shrink_seconds": 0}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    out = tmp_path_factory.mktemp("campaign")
    assert not conformance.conform(WRONG, out, **NEG, cases=8).ok
    return out


def test_the_last_report_may_be_the_baseline_and_is_kept(campaign, tmp_path):
    report = shutil.copytree(campaign, tmp_path / "again") / "report.json"
    with pytest.warns(UserWarning, match="kept as"):
        assert conformance.conform(WRONG, report.parent, **NEG, cases=4, baseline=report).ok
    kept = report.with_name("previous-report.json").read_bytes()
    assert kept == (campaign / "report.json").read_bytes() != report.read_bytes()


def test_a_model_in_the_folder_is_not_lost(campaign):
    before, model = contents(campaign), next(campaign.glob("failures/*/model.onnx"))
    with pytest.raises(rc.ArgumentError, match="would remove the input"):
        conformance.locate(WRONG, model, campaign)
    assert contents(campaign) == before


@pytest.mark.parametrize("name", ["report.json", "report.html", "junit.xml", "journal.jsonl"])
def test_another_tools_report_is_not_replaced(name, tmp_path):
    (tmp_path / name).write_text('{"version": 1}')
    with pytest.raises(rc.ArgumentError, match="did not write"):
        conformance.conform(WRONG, tmp_path, **NEG)
    assert contents(tmp_path) == {tmp_path / name: b'{"version": 1}'}


def test_a_report_of_the_first_release_may_be_replaced(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "stored" / "report.json", tmp_path)
    assert protect_folder(tmp_path, []) is None


def test_a_new_campaign_removes_only_the_old_ones_files(campaign, tmp_path):
    out = shutil.copytree(campaign, tmp_path / "out")
    (out / "failures" / "mine").mkdir()
    mine = {next(out.glob("failures/Neg*")) / "notes.txt", out / "failures/mine/reproduce.py"}
    for path in mine:
        path.write_text("mine")
    assert conformance.conform("numpy", out, **NEG, cases=1).ok
    assert set(contents(out / "failures")) == mine


def test_an_export_keeps_what_was_added_to_a_case(tmp_path):
    (folder,) = conformance.export(tmp_path, ops="Neg", sources="nodes", cases=1)
    (folder / "notes.txt").write_text("mine")
    before = set(contents(tmp_path))
    conformance.export(tmp_path, ops="Neg", sources="nodes", cases=1)
    assert set(contents(tmp_path)) == before
