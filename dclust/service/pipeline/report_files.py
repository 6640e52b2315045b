"""A run's report.html, and report.npz, from which it can be drawn again."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

from dclust.data.storage.folder import folder_at
from dclust.data.storage.locations import Location, join
from dclust.engine.threads import blas_threads
from dclust.errors import InputError, explain
from dclust.report.sketch import Sketch
from dclust.service.monitor.monitor import Monitor
from dclust.service.pipeline.report_data import sketch_of
from dclust.service.pipeline.stage import State
from dclust.service.store.codec import decode, encode, packed, unpacked
from dclust.service.store.manifest import with_file
from dclust.service.store.model import Model, load_model
from dclust.service.store.record import Run
from dclust.service.store.run_store import MANIFEST, REPORT, SKETCH, RunStore, complete_run

FORMAT_VERSION = 2
_EARLIER_RUNS = 13


class Material(NamedTuple):
    """What the page is drawn from.

    It holds no blocks: importing Matplotlib leaves its callers' frames, and all they hold, as garbage.
    """

    model: Model
    sketch: Sketch


def prepare_report(state: State) -> Material | None:
    """Store the report's data, and return what drawing the page takes."""
    with _harmless(state.monitor):
        with blas_threads(1):  # on matrices this small, threads only wait for each other
            sketch = sketch_of(state)
        tree, arrays = encode(sketch, "sketch")
        header = {"format_version": FORMAT_VERSION, "sketch": tree}
        state.monitor.attempt.write(SKETCH, packed(header, arrays))
        return Material(state.model, sketch)
    return None


def draw_report(material: Material, monitor: Monitor) -> None:
    """Draw and store the page, once the run has its status."""
    with _harmless(monitor):
        monitor.attempt.write(REPORT, _drawn(monitor.output, monitor.run, *material))
        monitor.run.report = REPORT


@contextmanager
def _harmless(monitor: Monitor) -> Iterator[None]:
    """Turn any error inside into a warning: a fault in the report makes the result no less good."""
    try:
        yield
    except Exception as error:
        monitor.warn(f"The report could not be drawn: {explain(error).rstrip('.')}. Try `dclust report`.")


def redraw(output: Location, run_id: str | None = None) -> str:
    """Draw the latest good run in an output, or `OUTPUT/runs/<run id>`. Returns the page's location."""
    run = complete_run(output, run_id)
    place = RunStore.naming(output)[0]
    folder, drawn = place.folder_of(run.run_id), _drawn(place, run, load_model(run.path), _stored_sketch(run))
    folder.update(REPORT, lambda _: drawn)
    folder.update(MANIFEST, partial(with_file, REPORT, drawn))
    return join(run.path, REPORT)


def _drawn(output: RunStore, run: Run, model: Model, sketch: Sketch) -> bytes:
    from dclust.report.page import page  # and with it Matplotlib

    earlier = list(islice((other for other in output.runs() if other.run_id < run.run_id), _EARLIER_RUNS))
    return page(run, model, sketch, earlier).encode(errors="replace")


def _stored_sketch(run: Run) -> Sketch:
    if (data := folder_at(run.path).read(SKETCH)) is None:
        return Sketch()
    header, arrays = unpacked(data) or ({}, {})
    if header.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"A later release of dclust wrote {run.path}; upgrade to draw it.")
    try:
        return decode(header["sketch"], arrays.__getitem__)
    except (KeyError, ValueError):
        damaged = join(run.path, SKETCH)
        raise InputError(f"{damaged} is damaged. Remove it to draw the page without it.") from None
