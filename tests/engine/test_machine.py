import subprocess
import sys

import psutil
import pytest

from dclust.engine.context import PROCESS_BYTES
from dclust.engine.machine import allowed_memory

UNIT = "0::/system.slice/nightly.service"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": 700, "memory.high": "max"}, 700),
        (UNIT, {"system.slice/nightly.service/memory.high": 500, "system.slice/memory.max": 600}, 500),
        (UNIT, {"system.slice/nightly.service/memory.max": "max", "system.slice/memory.max": 600}, 600),
        ("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": 800}, 800),
        (UNIT, {"user.slice/memory.max": 1, "system.slice/memory.low": 1}, psutil.virtual_memory().total),
    ],
)
def test_the_tightest_limit_of_a_control_group_holds(groups, files, expected, tmp_path):
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert allowed_memory(tmp_path) == expected


def test_a_limited_process_budgets_within_its_limit_without_loading_distributed():
    limit = PROCESS_BYTES + 2**25
    script = (
        f"import resource, sys; resource.setrlimit(resource.RLIMIT_RSS, ({limit}, {limit}));"
        "from dclust.engine.resources import resources;"
        "print(resources(None).memory_each, 'distributed' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{2**25} False\n"
