"""The memory that this process may use, under the limits of its container, service or shell.

`distributed.system` is slow to import, and does not see the control group of a systemd unit.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

# By the controller's name, which is empty in version 2 of control groups.
_LIMIT_FILES = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}


@cache
def allowed_memory(root: Path = Path("/")) -> int:
    """Return the least of the machine's bytes, its control groups' limits and the hard RSS limit."""
    limits = [psutil.virtual_memory().total]
    if psutil.LINUX:
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_RSS)[1])
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # it is absent, or says "max"
            limits.append(int(file.read_text()))
    return min(limit for limit in limits if limit > 0)


def _limit_files(root: Path) -> Iterator[Path]:
    """Yield the files of this process's groups and of those above. A container sees its own as the top."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            group = PurePosixPath(path.lstrip("/"))
            for folder in (group, *group.parents):
                for name in _LIMIT_FILES.get(controller, ()):
                    yield root / "sys/fs/cgroup" / controller / folder / name
