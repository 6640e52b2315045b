"""From `[input]`, or from an array, to blocks of rows."""
