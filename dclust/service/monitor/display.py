"""How a run is shown while it goes."""

import logging

from dclust.service.store.record import Progress


class Display:
    """Shows a run's log and progress. This base class writes the log to the logger "dclust"."""

    def log(self, line: str) -> None:
        logging.getLogger("dclust").info(line)

    def progress(self, progress: Progress) -> None:
        pass

    def give_up(self, error: Exception) -> None:
        """Learn, on another thread, that the run has ended though its driver is stuck in some call."""
