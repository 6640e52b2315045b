"""The default mixture beside scikit-learn's best of ten starts: `python -m benchmarks.likelihoods FOLDER`.

FOLDER holds `shapes/NAME.data.gz` with `NAME.labels0.gz`, as clustering-data-v1 has them, and the Statlog
Landsat table as `tables/satellite.csv`, with its class last. Wine and digits come with scikit-learn.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from sklearn import datasets, mixture

from dclust import GaussianMixture

REG_COVAR = 1e-6
SEEDS = range(10)
SHORTFALL = 0.01
# scikit-learn is given no further seed once it has taken this long on a set.
PEER_SECONDS = 20


def labelled_sets(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for path in sorted(folder.glob("shapes/*.data.gz")):
        name = path.name.removesuffix(".data.gz")
        yield name, np.loadtxt(path), np.loadtxt(path.with_name(f"{name}.labels0.gz"))
    table = np.loadtxt(folder / "tables/satellite.csv", str, delimiter=",", skiprows=1)
    yield "satellite", table[:, :-1].astype(float), table[:, -1]
    yield "wine", *datasets.load_wine(return_X_y=True)
    yield "digits", *datasets.load_digits(return_X_y=True)


def measured(model: Any, rows: np.ndarray) -> tuple[float, float]:
    """The mean log-likelihood of a fit, and its seconds."""
    started = perf_counter()
    model.fit(rows)
    seconds = perf_counter() - started
    return model.score(rows), seconds


def compare(name: str, rows: np.ndarray, k: int) -> bool:
    """Print a row of the table, and tell whether every seed was likely enough and the fit quicker."""
    GaussianMixture(k, reg_covar=REG_COVAR, random_state=0).fit(rows)  # loads the kernels
    ours = [measured(GaussianMixture(k, reg_covar=REG_COVAR, random_state=seed), rows) for seed in SEEDS]
    theirs: list[tuple[float, float]] = []
    for seed in SEEDS:
        if sum(seconds for _, seconds in theirs) < PEER_SECONDS:
            peer = mixture.GaussianMixture(k, reg_covar=REG_COVAR, n_init=10, random_state=seed)
            theirs.append(measured(peer, rows))
    best = max(likelihood for likelihood, _ in theirs)
    leads = [likelihood - best for likelihood, _ in ours]
    our_seconds, their_seconds = np.median(ours, axis=0)[1], np.median(theirs, axis=0)[1]
    holds = min(leads) >= -SHORTFALL and our_seconds < their_seconds
    cells = [name, k, f"{best:.3f}", f"{min(leads):+.3f} to {max(leads):+.3f}", f"{our_seconds:.3g} s"]
    print("", *cells, f"{their_seconds:.3g} s", "yes" if holds else "no", "", sep=" | ", flush=True)
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the sets to compare; all by default")
    arguments = parser.parse_args()
    print(" | Set | k | scikit-learn's best | Our lead, by seed | dclust | scikit-learn | Holds |")
    print(" |---|---|---|---|---|---|---|")
    verdicts = [
        compare(name, rows, len(np.unique(labels)))
        for name, rows, labels in labelled_sets(arguments.folder)
        if name in (arguments.names or [name])
    ]
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    raise SystemExit(main())
