"""Numbers and names as people read them."""

import re
from math import floor, isfinite, log10
from typing import Any


def printable(text: str) -> str:
    """Escape control characters: names come from users' stores, and must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def number(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def percent(share: float) -> str:
    """Write a share as a percentage, but never 0% for some, nor 100% for nearly all."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:.0%}"


def measure(value: float, spread: float) -> str:
    """Write a value with the digits that matter among values that differ by about `spread`."""
    if not (isfinite(value) and isfinite(spread) and spread > 0):
        return number(value)
    decimals = 1 - floor(log10(spread))
    if -6 <= decimals <= 5:
        return f"{value:z,.{max(0, decimals)}f}"
    return f"{value:.{min(15, max(2, decimals + 1 + floor(log10(abs(value) or spread))))}g}"


def shortened(name: Any, most: int = 32) -> str:
    """Cut the middle out of a long name, because names that begin alike differ at the end."""
    name = printable(" ".join(str(name).split()))
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def class_name(value: Any) -> str:
    """Write a class as text. A whole number has no point, though gaps may have made it a float."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def format_duration(seconds: float) -> str:
    for unit, size in [("days", 86400), ("h", 3600), ("min", 60)]:
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"


def choice_in_words(choice: dict[str, Any]) -> str:
    words = f"k={choice['best_k']} by {choice['by']}"
    if choice.get("kept"):
        words += f", kept from the last run as {choice['passed_over']} is not clearly better"
    return words + (f", but the best k may lie {choice['beyond']} the range" if choice.get("beyond") else "")


def step_in_words(step: dict[str, Any]) -> str:
    notes = [choice_in_words(step["choice"])] if "choice" in step else []
    if "explained_variance" in step:
        notes.append(
            f"{counted(step['n_components'], 'component')}, {step['explained_variance']:.0%} of variance"
        )
    if step.get("converged") is False:
        notes.append("not converged")
    if step.get("approximate"):
        notes.append("approximate")
    return step["use"] + (f" ({'; '.join(notes)})" if notes else "")
