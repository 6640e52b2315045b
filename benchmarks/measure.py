"""Times one entrant on one workload, in this process."""

import sys
from functools import partial

from benchmarks.timing import best_time, send
from benchmarks.workloads import all_workloads

WARM_UP_SCALE = 0.05


def measure(workload_name: str, entrant_name: str) -> dict[str, float]:
    workload = all_workloads()[workload_name]
    entrant = workload.entrants[entrant_name]
    warm_up = best_time(partial(entrant, workload.make(WARM_UP_SCALE)))[0]
    data = workload.make(1)
    seconds, answer = best_time(partial(entrant, data), most_runs=5, within_seconds=4)
    return {"seconds": seconds, "warm_up": warm_up, "quality": float(workload.quality(data, answer))}


if __name__ == "__main__":
    send(measure(*sys.argv[1:]))
