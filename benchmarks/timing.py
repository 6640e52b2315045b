"""How every benchmark times a call, keeps the libraries apart, and prints its table."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import Any


def best_time(call: Callable[[], Any], most_runs: int = 1, within_seconds: float = 0) -> tuple[float, Any]:
    """The seconds of the fastest run, and the last answer."""
    times: list[float] = []
    while not times or (len(times) < most_runs and sum(times) < within_seconds):
        started = perf_counter()
        answer = call()
        times.append(perf_counter() - started)
    return min(times), answer


def in_own_process(module: str, *arguments: str) -> Any:
    """What the module gives to `send`. Libraries that share a process fight over its threads."""
    printed = subprocess.check_output([sys.executable, "-W", "ignore", "-m", module, *arguments], text=True)
    return json.loads(printed.splitlines()[-1])


def send(result: Any) -> None:
    """On a line of its own, whatever a library has printed."""
    print("\n" + json.dumps(result))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, each row as soon as it is known."""
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
