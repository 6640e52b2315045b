"""Exit statuses."""

from typing import TYPE_CHECKING

from dclust.errors import InputError, OutputBusyError

if TYPE_CHECKING:
    from dclust.service.store.record import Run

DONE, FAILED, BAD_INPUT, BUSY, REJECTED = range(5)


def exit_status_of(error: BaseException) -> int:
    if isinstance(error, InputError):
        return BAD_INPUT
    return BUSY if isinstance(error, OutputBusyError) else FAILED


def exit_status(run: "Run") -> int:
    if run.error_kind == "input":
        return BAD_INPUT
    return {"failed": FAILED, "cancelled": FAILED, "rejected": REJECTED}.get(run.status, DONE)
