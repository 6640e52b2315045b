"""What dclust raises and warns. A message names the setting, the value found and the remedy."""

NO_ROWS = (
    "No complete row is left. Besides rows with missing values, a log step leaves out those with a value of "
    "-offset or less, and the cosine metric those that are all zero."
)
OVERFLOW = (
    "Squared distances overflow float64. Declare a fill value such as -1.8e308 as nodata, "
    "or scale the values or weights down."
)


class InputError(ValueError):
    """The job, a parameter or the data is at fault, and the user can mend it."""


class DclustWarning(UserWarning):
    """The result stands, but the user should know something about it."""


class InputChangedError(RuntimeError):
    """Rows in use were rewritten after the input was opened. Trying again later may well succeed."""
