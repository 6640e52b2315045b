"""How a run is shown while it goes."""

import logging

from dclust.service.store.record import Progress


class Display:
    """This one writes to the logger "dclust"."""

    def log(self, line: str) -> None:
        logging.getLogger("dclust").info(line)

    def progress(self, progress: Progress) -> None:
        pass

    def give_up(self, error: Exception) -> None:
        """Called on another thread when a run has ended, and yet its driver is stuck in some call."""
