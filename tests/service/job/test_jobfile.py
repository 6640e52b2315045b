import re

import pytest

from dclust import InputError
from dclust.service.job.durations import parse_duration
from dclust.service.job.loading import MAX_BYTES, load_job
from dclust.service.job.steps import plan_steps

JOB = """
[input]
store = "in.zarr"

[[step]]
use = "pca"

[[step]]
use = "kmeans"
n_clusters = 3

[output]
store = "out"
"""


@pytest.fixture
def load(tmp_path):
    def written(text, *settings):
        (tmp_path / "job.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        job = load_job(tmp_path / "job.toml", settings)
        plan_steps(job)
        return job

    return written


def test_paths_are_relative_to_the_file_and_settings_to_the_working_directory(load, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    job = load(JOB, "output.store=2027")
    assert job.input.store == str(tmp_path / "in.zarr")
    assert job.output.store == str(tmp_path / "elsewhere" / "2027")


def test_a_file_saved_on_windows_is_the_same_job(load):
    assert load(JOB.replace("\n", "\r\n").encode("utf-8-sig")) == load(JOB)


@pytest.mark.parametrize("key", ["step.1", "step[1]", "step.-1", "step.kmeans"])
def test_a_setting_finds_a_step_by_position_or_use(load, key):
    job = load(JOB, f"{key}.n_clusters=7", f"{key}.init=random", "nightly.keep=2")
    assert job.step[1].parameters == {"n_clusters": 7, "init": "random"}
    assert job.nightly.keep == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[output]", "[outptu]", "unknown key 'outptu'. Did you mean 'output'?"),
        ('store = "in', 'stroe = "in', "input: unknown key 'stroe'. Did you mean 'store'?"),
        ("[input]", "[input]\nselect = { x = { strat = 1 } }", "Did you mean 'start'?"),
        ("n_clusters", "nclusters", "step.1 (kmeans): unknown key 'nclusters'. Did you mean 'n_clusters'?"),
        ('"kmeans"', '"k-means"', "Did you mean 'kmeans'?"),
        ("= 3", "= 0", "n_clusters must be an integer (at least 1"),
        ("= 3", '= "3"', "got '3'"),
        ("= 3", "= 3\nseed = 1", "'seed' belongs at the top"),
        ("= 3", '= 3\nrandom_state = "none"', "a job is repeatable"),
        ("= 3", "= { min = 5, max = 2 }", "min, 5, is above max, 2"),
        ("= 3", "= { min = 2, mxa = 5 }", "Did you mean 'max'?"),
        ("= 3", '= { max = 5, by = "silhuette" }', "Did you mean 'silhouette'?"),
        ('"pca"', '"kmeans"', "must be the last step"),
        ("[output]", '[evaluate]\ntruth = "t"\n[output]', "'truth' belongs in [input]"),
        ("[output]", '[output]\narrays = ["label"]', "Did you mean 'labels'?"),
        ("[output]", '[[compare]]\nuse = "pca"\n[output]', "compare.0 (pca) does not cluster"),
        ("[output]", '[compare]\nuse = "gmm"\n[output]', "write [[compare]]"),
        ("[input]", 'model = "m"\n[input]', "not both"),
        ("[input]", 'timeout = "soon"\n[input]', "'soon' is not a duration"),
        ("[input]", "timeout = 0\n[input]", "longer than no time"),
        ("[input]", "seed = true\n[input]", "seed must be an integer; got True."),
        ("[input]", "seed = -1\n[input]", "seed must be greater than or equal to 0; got -1."),
        ("[output]", "[output]\narrays = []", "output.arrays must not be empty."),
        ('"out"', '""', "output.store must not be empty."),
        ("[input]", "[input]\narray = 3", "input.array must be text in quotes or a list in [ ]; got 3."),
        (
            "[input]",
            '[input]\nnodata = [0, "a"]',
            ": input.nodata.1 must be an integer or a number; got 'a'.",
        ),
        ("[input]", "[input]\nselect = { x = { step = 0 } }", "input.select.x.step must be greater"),
        ('"pca"', "\N{LEFT DOUBLE QUOTATION MARK}pca", "line 6"),
        ('store = "out"', "", "output.store is required"),
    ],
)
def test_a_fault_is_named(load, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(JOB.replace(old, new))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (MAX_BYTES + 1), "at most 1,048,576 bytes"),
        ("a = " + "[" * 100_000 + "]" * 100_000, "nests more than"),
        ("a" + ".a" * 400_000 + " = 1", "nests more than"),
        ("a" + ".a" * 20 + " = 1", "nests more than"),
        (JOB + '[[step]]\nuse = "pca"\n' * 40, "at most 32 entries; got 42"),
        (JOB.encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=["size", "brackets", "long key", "deep key", "steps", "encoding"],
)
def test_a_file_past_a_limit_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize(
    "line", ['store = "s3://me:hunter2@bucket/in"', 'store = "s3://me:hunter2@bucket/in']
)
def test_a_secret_in_a_url_is_refused_and_not_repeated(load, line):
    with pytest.raises(InputError) as refused:
        load(JOB.replace('store = "in.zarr"', line))
    assert "hunter2" not in str(refused.value)


def test_steps_take_the_seed_and_show_their_defaults(load):
    steps, _ = plan_steps(load("seed = 5\n" + JOB.replace('"pca"', '"pca"\nn_components = "none"')))
    assert steps[0].estimator.n_components is None
    assert (
        steps[1].filled().parameters.items() >= {"random_state": 5, "init": "auto", "n_clusters": 3}.items()
    )


@pytest.mark.parametrize(
    ("text", "seconds"), [("26h", 93600), ("1h30m", 5400), ("2 days", 172800), (1.5, 1.5)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds
