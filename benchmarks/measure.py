"""Times one entrant on one workload, in this process, and prints the result as JSON."""

import json
import sys
import time
import warnings

from benchmarks.workloads import all_workloads

WARM_UP_SCALE = 0.05
MAX_REPEATS = 5
REPEAT_FOR_SECONDS = 4


def measure(workload_name: str, entrant_name: str) -> dict[str, float]:
    workload = all_workloads()[workload_name]
    entrant = workload.entrants[entrant_name]
    small = workload.make(WARM_UP_SCALE)
    started = time.perf_counter()
    entrant(small)
    warm_up = time.perf_counter() - started

    data = workload.make(1)
    times: list[float] = []
    while len(times) < MAX_REPEATS and sum(times) < REPEAT_FOR_SECONDS:
        started = time.perf_counter()
        answer = entrant(data)
        times.append(time.perf_counter() - started)
    return {"seconds": min(times), "warm_up": warm_up, "quality": float(workload.quality(data, answer))}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("\n" + json.dumps(measure(*sys.argv[1:])))
