"""Loaded into real processes, so that a test can hold a job at a chosen point and do it harm there.

While the file $GATE/<point> exists, whoever comes to that point writes its pid beside it and waits.
Run as a script, it is the dclust command.
"""

import os
import time
from pathlib import Path

from dclust.data.output.result_writer import ResultWriter
from dclust.engine import layout
from dclust.service import submission  # noqa: F401 - a worker is ready once it has registered
from dclust.service.monitor import monitor
from dclust.service.store.model import Model
from dclust.service.store.run_store import RunStore

layout.MAX_BLOCK_BYTES = 2**13
monitor.TICK_SECONDS = 0.05


def hold(owner, name, point_of):
    original = getattr(owner, name)

    def held(*arguments):
        if (point := point_of(*arguments)) and (gate := Path(os.environ["GATE"], point)).exists():
            (gate.parent / f"{point}.{os.getpid()}").touch()
            while gate.exists():
                time.sleep(0.02)
        return original(*arguments)

    setattr(owner, name, held)


def iterating(self, name, compute):
    return "iterate" * (self._stage == "fit kmeans" and self._n_passes == 4)


hold(monitor.Monitor, "run_pass", iterating)
hold(ResultWriter, "write", lambda self, block, values: "write" * (block.index == 68))
hold(Model, "save", lambda *_: "save")
hold(RunStore, "point_latest", lambda self, run_id, _: "publish" * (run_id != self.latest_id()))

if __name__ == "__main__":
    from dclust.cli import main

    main()
