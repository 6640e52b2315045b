"""An output and its runs, as they are stored."""
