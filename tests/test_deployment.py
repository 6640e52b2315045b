"""The files in docker/. There is no container engine here, so their commands run as processes."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import dclust

ROOT = Path(__file__).parents[1]
DOCKER = ROOT / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]


class Compose:
    """The services, with the containers' paths under one folder and their network replaced by loopback."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        for name in ("tls", "cache", "data"):
            (folder / name).mkdir()
        shutil.copy(DOCKER / "data/nightly.toml", folder / "data")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"

    def local(self, text):
        text = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", text).replace("scheduler:8786", self.address)
        return re.sub(r"^(?=/(tls|cache|data)\b)", str(self.folder), text)

    def arguments(self, name, command=None, **changes):
        service = SERVICES[name]
        environment = {key: self.local(value) for key, value in service.get("environment", {}).items()}
        path = os.pathsep.join([str(DOCKER), str(Path(sys.executable).parent), os.environ["PATH"]])
        command = (command or service["command"]).replace("--interface eth0", "--host 127.0.0.1")
        return {
            "args": [self.local(word) for word in shlex.split(command)],
            "env": os.environ | environment | {"PATH": path} | changes,
        }

    def run(self, name, command=None, **changes):
        arguments = self.arguments(name, command, **changes)
        return subprocess.run(**arguments, capture_output=True, text=True, timeout=300)

    def start(self, name):
        process = psutil.Popen(**self.arguments(name))
        self.stack.callback(end, process)
        return process


def end(process):
    family = [process, *process.children(recursive=True)]
    for member in family:
        member.kill()
    process.wait()


@pytest.fixture
def compose(tmp_path):
    with ExitStack() as stack:
        yield Compose(tmp_path, stack)


def test_the_compose_commands_run_a_night_over_tls(compose):
    certificate = compose.folder / "tls/cluster.pem"
    assert compose.run("certificate").returncode == 0
    first = certificate.read_bytes()
    assert compose.run("certificate").returncode == 0
    assert (certificate.read_bytes(), certificate.stat().st_mode & 0o777) == (first, 0o600)

    members = [
        compose.start("scheduler"),
        *(compose.start("worker") for _ in range(SERVICES["worker"]["scale"])),
    ]
    for command in ("dclust example blobs /data/input.zarr --rows 2000", None):
        finished = compose.run("nightly", command)
        assert finished.returncode == 0, finished.stderr
    assert dclust.open_result(compose.folder / "data/out").sizes["cluster"] == 8

    listening = {
        connection.laddr.ip
        for member in members
        for process in [member, *member.children(recursive=True)]
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}

    other = compose.folder / "tls/other.pem"
    compose.run("certificate", "make-certificate /tls/other.pem")
    command = SERVICES["nightly"]["command"] + " --force --wait 1"
    refused = compose.run("nightly", command, DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT=str(other))
    assert refused.returncode == 1
    assert "Cannot reach the scheduler" in refused.stderr


def test_no_service_publishes_a_port_or_runs_as_root():
    for service in SERVICES.values():
        assert "ports" not in service
        assert service.get("network_mode") != "host"
        assert service["user"].endswith(":-1000:1000}")


def test_one_service_builds_the_image_and_the_others_start_after_it():
    def first(name):
        return first(*SERVICES[name]["depends_on"]) if "depends_on" in SERVICES[name] else name

    assert (
        {name for name in SERVICES if "build" in SERVICES[name]}
        == set(map(first, SERVICES))
        == {"certificate"}
    )


def test_the_pins_satisfy_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", (DOCKER / "requirements.txt").read_text(), re.MULTILINE))
    for group in [project["dependencies"], *project["optional-dependencies"].values()]:
        for requirement in map(Requirement, group):
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier
