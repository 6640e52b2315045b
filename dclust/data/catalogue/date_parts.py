"""Parts of a date, such as the month in "time.month", in any calendar."""

import numpy as np

from dclust.data.key_errors import unknown
from dclust.errors import InputError

DATE_PARTS = ("year", "season", "quarter", "month", "day", "dayofyear", "dayofweek", "hour", "minute")
SEASONS = ("DJF", "MAM", "JJA", "SON")
# The first and the last value of each part that comes round again.
CYCLES = {
    "quarter": (1, 4),
    "month": (1, 12),
    "day": (1, 31),
    "dayofyear": (1, 366),
    "dayofweek": (0, 6),
    "hour": (0, 23),
    "minute": (0, 59),
}


def is_dates(values: np.ndarray) -> bool:
    """Tell whether these are NumPy's dates, or cftime's for another calendar."""
    return values.dtype.kind == "M" or bool(values.size and hasattr(values.flat[0], "calendar"))


def date_part(dates: np.ndarray, part: str, setting: str) -> np.ndarray:
    """Return one of the `DATE_PARTS` of each date, as xarray counts it. Errors name `setting`.

    `dates` come from `Field.values(times=True)`. Seasons are text, and the other parts are integers.
    A missing date has the season "", and makes the other parts floats, with NaN in its place.
    """
    import xarray

    if part not in DATE_PARTS:
        raise InputError(f"{setting}: {unknown('part of a date', part, DATE_PARTS)}")
    if not is_dates(dates):
        raise InputError(
            f"{setting}: the values are not dates, so they have no {part}. "
            'Dates are stored with units such as "days since 2000-01-01".'
        )
    if part == "season":
        return np.array([*SEASONS, ""])[
            np.nan_to_num(date_part(dates, "month", setting) // 3 % 4, nan=len(SEASONS)).astype(int)
        ]
    if part == "quarter":
        return (date_part(dates, "month", setting) + 2) // 3
    return getattr(xarray.DataArray(dates.ravel()).dt, part).values.reshape(dates.shape)
