"""Locations that do not mean what they seem to, secrets in faulty jobs, and a broken standard error."""

import json
import os
import re
import subprocess
import sys
from functools import partial

import pytest

import dclust
from dclust.service.job.loading import load_job

JOB = '[input]\nstore = "in.zarr"\n[[step]]\nuse = "standardize"\n[output]\nstore = "out"\n'


@pytest.mark.parametrize("key", ["output.store", "input.store", "model"])
@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("s3:/bucket/x", "begins with s3://"),
        ("gs:bucket/x", "begins with gs://"),
        ("https//host/x", "begins with https://"),
        ("file://data/x", "third slash"),
        ("$HOME/x", "variable $HOME,"),
        ("$out", "variable $out,"),
        ("out/${day}/x", "variable ${day},"),
        ("out/run-$(date)", "variable $(date),"),
        ("s3://$BUCKET/x", "variable $BUCKET,"),
        ("~no-such-user/x", "home folder"),
        ("a\0b", "null character"),
        ("a\ud800b", "locale cannot spell"),
    ],
)
def test_a_location_that_would_be_taken_literally_is_refused(job, key, location, cause):
    with pytest.raises(dclust.InputError, match=f"{key}: .*{re.escape(cause)}"):
        load_job(job(), [f"{key}={location}"])


def test_names_that_only_look_odd_are_kept(job, tmp_path):
    (tmp_path / "$DATA").mkdir()
    for location in (f"{tmp_path}/$DATA/out", f"{tmp_path}/c$/s3:/out", "az://$web/out"):
        assert load_job(job(results={"store": location})).output.store == location


@pytest.mark.parametrize(("source", "place"), [("in.zarr", "link/out"), ("link", "in.zarr/out")])
def test_a_link_does_not_hide_an_output_in_the_input(source, place, blobs, write_store, job, tmp_path):
    (tmp_path / "link").symlink_to(write_store(blobs(10, 10, 10)[0]))
    with pytest.raises(dclust.InputError, match="lies in the input store"):
        dclust.run(job(source={"store": tmp_path / source}, results={"store": tmp_path / place}))
    assert not (tmp_path / place).exists()


def test_a_name_that_no_disk_takes_is_bad_input(tmp_path):
    with pytest.raises(dclust.InputError, match="too long"):
        dclust.open_table(tmp_path / ("a" * 300))


def test_a_web_address_is_no_output(job):
    with pytest.raises(dclust.InputError, match="can only be read"):
        dclust.run(job(results={"store": "http://127.0.0.1:1/out"}))


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("aws_secret_access_key = hunter2", "line 2.*The key is aws_secret_access_key. Text goes in quotes"),
        ("store = \N{LEFT DOUBLE QUOTATION MARK}hunter2", "line 2.*The key is store. .*curly quote"),
        ("export TOKEN=hunter2", "line 2"),
        ("a = 1\rb = 'hunter2'", "line endings"),
        ("hunter2==", "line 2"),
        ('password = "hunter2"', "unknown key 'password'"),
        ('store = { url = "s3://bucket", secret = "hunter2" }', "input.store must be text"),
        (f'store = ["s3://me:hunter2{"x" * 99}@bucket"]', "input.store must be text"),
        ('absent_chunks = "https://host/a?sig=hunter2"', "input.absent_chunks"),
    ],
)
def test_a_faulty_line_is_named_without_its_secret(line, told, tmp_path):
    (tmp_path / "job.toml").write_text(JOB.replace('store = "in.zarr"', line))
    with pytest.raises(dclust.InputError, match=told) as refused:
        load_job(tmp_path / "job.toml")
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    "setting",
    [
        "hunter2",
        "input.token hunter2",
        "s3://me:hunter2@bucket/a=b",
        "input=s3://me:hunter2@bucket",
        "key=hunter2",
    ],
)
def test_a_faulty_setting_is_refused_without_its_secret(setting, job):
    with pytest.raises(dclust.InputError) as refused:
        load_job(job(), [setting])
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    "harm",
    [partial(os.close, 2), lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 2)],
    ids=["closed", "full"],
)
def test_a_command_ends_as_usual_whatever_becomes_of_standard_error(harm, blobs, write_store, tmp_path):
    write_store(blobs(10, 10)[0])
    (tmp_path / "job.toml").write_text(JOB + "report = false\n")
    for name, expected in {"job.toml": (0, "succeeded"), "absent.toml": (2, "failed")}.items():
        command = [sys.executable, "-m", "dclust", "run", tmp_path / name, "--json"]
        ended = subprocess.run(command, stdout=subprocess.PIPE, preexec_fn=harm)
        assert (ended.returncode, json.loads(ended.stdout)["status"]) == expected
