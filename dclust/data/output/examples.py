"""Small public data sets, and generated blobs of any size, as stores to try things on."""

from collections.abc import Iterator

import numpy as np

from dclust.data.output.new_stores import Batch, write_store
from dclust.data.storage.locations import Location
from dclust.errors import InputError

_CREDITS = {
    "iris": "R. A. Fisher (1936), as distributed with scikit-learn",
    "digits": "E. Alpaydin and C. Kaynak (1998), UCI Machine Learning Repository, through scikit-learn",
}
_BATCH_VALUES = 2**21
_BOX = 10  # centres are uniform within this of the origin, and each blob has unit variance


def write_example(
    name: str,
    location: Location,
    rows: int | None = None,
    features: int | None = None,
    clusters: int | None = None,
    seed: int | None = None,
    force: bool = False,
) -> tuple[int, int, int]:
    """Write `data` and `truth`. Returns the numbers of rows, features and classes."""
    settings = {"rows": rows, "features": features, "clusters": clusters, "seed": seed}
    given = {key: value for key, value in settings.items() if value is not None}
    if name == "blobs":
        chosen = {"rows": 100_000, "features": 16, "clusters": 8, "seed": 0} | given
        for key, value in chosen.items():
            if value < (least := int(key != "seed")):
                raise InputError(f"--{key} is {value}, but must be at least {least}.")
        if chosen["clusters"] > chosen["rows"]:
            raise InputError(f"--clusters is {chosen['clusters']}, more than the {chosen['rows']} rows.")
        write_store(location, blobs(**chosen), chosen["rows"], force=force)
        return chosen["rows"], chosen["features"], chosen["clusters"]
    if name not in _CREDITS:
        raise InputError(f"There is no example {name!r}. Choose iris, digits or blobs.")
    if given:
        raise InputError(f"--{next(iter(given))} applies only to blobs; {name} is a fixed data set.")
    from sklearn import datasets

    loaded = getattr(datasets, f"load_{name}")()
    batch = {"data": loaded.data, "truth": loaded.target.astype(np.int32)}
    write_store(location, [batch], len(loaded.data), loaded.feature_names, force, {"source": _CREDITS[name]})
    return len(loaded.data), loaded.data.shape[1], len(loaded.target_names)


def blobs(rows: int, features: int, clusters: int, seed: int) -> Iterator[Batch]:
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-_BOX, _BOX, (clusters, features)).astype(np.float32)
    step = max(1, _BATCH_VALUES // features)
    for start in range(0, rows, step):
        truth = rng.permutation(np.arange(start, min(rows, start + step)) % clusters).astype(np.int32)
        data = rng.standard_normal((len(truth), features), np.float32)
        data += centres[truth]
        yield {"data": data, "truth": truth}
