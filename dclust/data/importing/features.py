"""Which columns of numbers are features. Ids are not, nor is what accompanies an embedding."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from dclust.errors import InputError, listed

ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uid|uuid|serial|index|idx)|id[\W_].*|unnamed: 0)|.*[a-z](ID|Id)")
EMBEDDING_NAME = re.compile(r"(?i)(.*[\W_])?(emb(ed.*|s)?|vec(tor)?s?)([\W_].*)?")
# Fewer numbers are more likely a position, a colour or a box.
EMBEDDING_WIDTH = 8

# Names that a measurement may have too.
_ID_NAME_IF_DISTINCT = re.compile(r"(?i)(.*[\W_])?(no\.?|nr\.?|#|key|code|number|index|idx)")
_WATCHED_ROWS = 2**16
_EXPECTED_TIES = 10
_FEWEST_ROWS, _FEWEST_NAMED_ROWS = 4, 20


@dataclass
class Serial:
    """Watches a column's first rows for serial numbers, which may be shuffled or have gaps."""

    seen: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_distinct: bool = True
    is_whole: bool = True

    @property
    def is_settled(self) -> bool:
        return not self.is_distinct or len(self.seen) >= _WATCHED_ROWS

    def watch(self, values: np.ndarray) -> None:
        known = values[~np.isnan(values)]
        self.is_whole &= bool((known == np.round(known)).all())
        if not self.is_settled:
            seen = np.r_[self.seen, known[:_WATCHED_ROWS]]
            self.is_distinct = self.is_whole and len(np.unique(seen)) == len(seen)
            self.seen = seen if self.is_distinct else np.empty(0)

    def add(self, later: "Serial") -> None:
        """Take in the same column of a later file."""
        self.is_whole &= later.is_whole
        if not (later.is_distinct or self.is_settled):
            self.is_distinct, self.seen = False, np.empty(0)
        self.watch(later.seen)

    def counts_rows(self) -> bool:
        """Whether the values rise by one, or lie so close that measurements would have tied many times."""
        if len(self.seen) < _FEWEST_ROWS or np.abs(self.seen).max() >= 2**53:
            return False
        gaps = np.diff(np.sort(self.seen)).astype(np.int64)
        n_possible = gaps.sum() // np.gcd.reduce(gaps) + 1
        return bool((np.diff(self.seen) == 1).all() or len(self.seen) ** 2 >= 2 * _EXPECTED_TIES * n_possible)

    def is_id(self, name: str) -> bool:
        if _ID_NAME_IF_DISTINCT.fullmatch(name):
            rises = len(self.seen) >= _FEWEST_NAMED_ROWS and bool((np.diff(self.seen) > 0).all())
            return rises or self.counts_rows()
        return (self.is_whole and ID_NAME.fullmatch(name) is not None) or self.counts_rows()


def not_features(
    widths: Mapping[str, int | None], ids: Collection[str], taken: Collection[str]
) -> dict[str, str]:
    """The columns of numbers to leave out of `data`, each with the reason.

    `widths` has the length of each column's lists, or None for single numbers. `taken` are those of --take.
    """
    embeddings = _embeddings(widths)
    chosen = [name for name, columns in embeddings.items() if not set(columns).isdisjoint(taken)]
    if len(embeddings) > 1 and not chosen:
        firsts = [repr(columns[0]) for columns in embeddings.values()]
        raise InputError(
            f"Each of the columns {listed(firsts)} may hold an embedding, or begin one. "
            "Give --take COLUMN for each embedding that is to be clustered."
        )
    if chosen := chosen or list(embeddings):
        wanted = {column for name in chosen for column in embeddings[name]}.union(taken)
        return {name: f"no part of the embedding {chosen[0]!r}" for name in widths if name not in wanted}
    left = {name: "an id, not a measurement" for name in ids if name not in taken}
    return left if len(left) < len(widths) else {}


def _embeddings(widths: Mapping[str, int | None]) -> dict[str, list[str]]:
    """The columns of each embedding: one of long lists, or many such as emb_0, emb_1 and so on."""
    found, numbered = {}, defaultdict(list)
    for name, width in widths.items():
        if width is None:
            numbered[re.sub(r"[\W_]*\d+\]?$", "", name)].append(name)
        elif width >= EMBEDDING_WIDTH or (EMBEDDING_NAME.fullmatch(name) and "emb" in name.lower()):
            found[name] = [name]
    return found | {
        stem: names
        for stem, names in numbered.items()
        if len(names) >= EMBEDDING_WIDTH and EMBEDDING_NAME.fullmatch(stem)
    }
