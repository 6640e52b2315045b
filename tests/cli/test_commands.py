import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dclust import cli
from dclust.data.storage.folder import folder_at
from dclust.service.store.lock import lock_of

JOBS = Path(__file__).parents[2] / "jobs"


@pytest.fixture
def dclust(tmp_path, monkeypatch, capsys):
    """The command, in this process and in a folder that has the digits and their jobs."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["dclust", *arguments])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "gc", Unchanged())
    monkeypatch.setattr("dclust.service.workers.processes.gc", Unchanged())
    monkeypatch.setattr("dclust.cli.running.start_fork_server", Unchanged())
    monkeypatch.setattr(signal, "signal", Unchanged())
    monkeypatch.setattr("sys.unraisablehook", sys.unraisablehook)
    monkeypatch.delenv("DCLUST_TRACEBACK", raising=False)
    shutil.copytree(JOBS, "jobs")
    command("example", "digits", "out/digits.zarr")
    return command


class Unchanged:
    """Keeps the command from changing settings of the whole process."""

    def __getattr__(self, name):
        return self

    def __call__(self, *arguments):
        pass


def test_the_demo_and_the_commands_that_follow_it(dclust):
    status, plan, _ = dclust("plan", "jobs/digits.toml", "--json")
    assert (status, json.loads(plan)["n_rows"], json.loads(plan)["store_reads"]) == (0, 1797, 1)
    assert "passes" in dclust("plan", "jobs/digits.toml")[1]
    assert dclust("status", "out/digits", "--max-age", "1h")[0] == 1

    status, summary, log = dclust("run", "jobs/digits.toml")
    assert status == 0
    assert "21 components" in summary
    assert str(Path("out/digits/latest/result.zarr").resolve()) in summary
    assert "fit kmeans" in log
    assert "fit kmeans" in dclust("logs", "out/digits")[1]
    (listed,) = json.loads(dclust("runs", "out/digits", "--json")[1])
    assert listed["latest"]
    assert listed["metrics"]["adjusted_rand"] > 0.6
    assert dclust("wait", "out/digits")[:2] == (0, summary)
    assert "had ended" in dclust("cancel", "out/digits")[1]
    assert [dclust("status", "out/digits", "--max-age", age)[0] for age in ("26h", "0s")] == [0, 1]


def test_exit_statuses(dclust):
    def run(*settings):
        status, out, err = dclust(
            "run", "jobs/digits.toml", "--json", *(f"--set={each}" for each in settings)
        )
        assert "Traceback" not in err
        return status, json.loads(out)["status"]

    assert run("step.kmeans.clusters=3") == run("input.store=absent.zarr") == (2, "failed")
    assert not Path("out/digits").exists()
    assert run("nightly.keep=5") == run("nightly.keep=5") == (0, "succeeded")
    assert len(dclust("runs", "out/digits")[1].splitlines()) == 2
    assert run("timeout=0.001") == (1, "failed")
    with lock_of(folder_at("out/digits")):
        assert run() == (3, "failed")
    assert run("evaluate.require.silhouette.min=0.9") == (4, "rejected")
    assert (dclust("wait", "out/digits")[0], dclust("status", "out/digits", "--max-age", "1h")[0]) == (4, 1)
    for options in (["--memory-limit", "lots"], ["--memory-limit", "1MB"], ["--workers=1", "--scheduler=x"]):
        assert dclust("run", "jobs/digits.toml", *options)[0] == 2


def test_each_help_has_an_example(dclust):
    for command in cli.app.registered_commands:
        assert f"Example: dclust {command.name}" in dclust(command.name, "--help")[1]


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dclust", "--help"], capture_output=True, text=True
    )
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "Example" in done.stdout
    assert not imported & {"numpy", "pydantic", "dask", "rich"}


def test_a_terminal_gets_a_bar_and_the_summary(dclust):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "dclust", "run", "jobs/digits.toml"]
    environment = os.environ | {"TERM": "xterm", "PYTHONPATH": str(JOBS.parent)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        shown = b""
        while b"\x1b[?25h" not in shown:  # the cursor comes back when the bar has gone
            shown += os.read(ours, 2**16)
        assert b"succeeded" in process.stdout.read()
    os.close(ours)
    os.close(theirs)
    assert "\N{BOX DRAWINGS HEAVY HORIZONTAL}".encode() in shown


def test_four_algorithms_on_the_digits_score_as_in_scikit_learn(dclust):
    status, summary, _ = dclust("run", "jobs/digits_compare.toml")
    header, *rows = (line.split() for line in summary.splitlines()[-5:])
    table = {row[0]: dict(zip(header[1:], map(float, row[1:]), strict=True)) for row in rows}
    assert (status, table["affinity_propagation"]["clusters"]) == (0, 103)
    expected = {
        "kmeans": (0.667, 0.182),
        "affinity_propagation": (0.175, 0.115),
        "spectral": (0.757, 0.183),
        "agglomerative": (0.794, 0.178),
    }
    for use, scores in expected.items():
        tolerance = 0.02 if use in ("kmeans", "spectral") else 0.001
        assert (table[use]["adjusted_rand"], table[use]["silhouette"]) == pytest.approx(scores, abs=tolerance)
