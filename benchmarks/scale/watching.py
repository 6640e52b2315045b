"""A command's time, memory and reads, as seen from outside its processes. The last two need Linux."""

import ctypes
import json
import os
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import psutil

_SAMPLE_SECONDS = 0.02
_SAMPLES_PER_LISTING = 25
# Closes are asked for too, because inotify drops an event that repeats the one before.
_OPENED, _CLOSED, _OVERFLOWED = 0x20, 0x10, 0x4000
_EVENT = struct.Struct("iIII")


@dataclass(frozen=True)
class Watched:
    answer: Any  # what the command printed, as JSON
    seconds: float
    peak_bytes: int  # resident, summed over the processes
    reads: float  # openings of the store's chunks, per chunk


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command_seconds(*arguments: Any) -> float:
    return seconds(lambda: subprocess.run(_command(*arguments), check=True, capture_output=True))


def _command(*arguments: Any) -> list[str]:
    return [sys.executable, "-m", "dclust", *map(str, arguments)]


def dclust(*arguments: Any, store: Path) -> Watched:
    libc = ctypes.CDLL(None)
    events = libc.inotify_init1(os.O_NONBLOCK)
    if libc.inotify_add_watch(events, bytes(store), _OPENED | _CLOSED) < 0:
        raise OSError(f"Cannot watch {store}.")
    command = _command(*arguments, "--json")
    started, peak, n_opened = time.perf_counter(), 0, 0
    with TemporaryFile() as output, psutil.Popen(command, stdout=output) as process:
        for sample in count():
            if process.poll() is not None:
                break
            with suppress(psutil.NoSuchProcess):
                if sample % _SAMPLES_PER_LISTING == 0:
                    family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(map(_resident, family)))
            n_opened += _chunks_opened(events)
            time.sleep(_SAMPLE_SECONDS)
        elapsed = time.perf_counter() - started
        n_opened += _chunks_opened(events)
        os.close(events)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Watched(json.load(output), elapsed, peak, n_opened / len(list(store.glob("c.*"))))


def _resident(process: psutil.Process) -> int:
    with suppress(psutil.NoSuchProcess):
        return process.memory_info().rss
    return 0


def _chunks_opened(events: int) -> int:
    n_opened = 0
    with suppress(BlockingIOError):
        while data := os.read(events, 2**16):
            while data:
                _, kind, _, length = _EVENT.unpack_from(data)
                if kind & _OVERFLOWED:
                    raise OSError("Chunks were opened faster than they could be counted.")
                n_opened += bool(kind & _OPENED) and data.startswith(b"c.", _EVENT.size)
                data = data[_EVENT.size + length :]
    return n_opened
