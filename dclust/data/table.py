"""Rows of features, wherever they are kept."""

from dataclasses import dataclass

from dclust.engine.blocks import Blocks


@dataclass(frozen=True, eq=False)
class Table:
    blocks: Blocks
    feature_names: tuple[str, ...] | None = None
