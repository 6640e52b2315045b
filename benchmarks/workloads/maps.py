"""Self-organizing maps. Every library trains for ten epochs, to the same last width of neighbourhood."""

import numpy as np

from benchmarks.data import synthetic
from benchmarks.workload import Workload

SIDE = 20
EPOCHS = 10
# fastersom's default schedule, whose last epoch stops one step short of a tenth of its first.
SIGMA, SIGMA_FINAL = 5.0, 5.0 * 0.1 ** (1 - 1 / EPOCHS)


def dclust_map(rows: np.ndarray, **parameters) -> np.ndarray:
    from dclust import SelfOrganizingMap

    settings = {"sigma": SIGMA, "sigma_final": SIGMA_FINAL, "n_epochs": EPOCHS, "random_state": 0}
    return SelfOrganizingMap((SIDE, SIDE), **settings | parameters).fit(rows).cluster_centers_


def fastersom_map(rows: np.ndarray) -> np.ndarray:
    from fastersom import SOM

    return SOM(SIDE, SIDE, EPOCHS, random_state=0, device="cpu").fit(rows).weights_


def somoclu_map(rows: np.ndarray) -> np.ndarray:
    from somoclu import Somoclu

    # Its radius is a whole number, of which `std_coeff` is the Gaussian's width.
    som = Somoclu(SIDE, SIDE, compactsupport=False, std_coeff=SIGMA_FINAL, initialization="pca")
    som.train(rows, EPOCHS, radius0=round(SIGMA / SIGMA_FINAL), radiusN=1, radiuscooling="exponential")
    return som.codebook.reshape(SIDE**2, -1)


def minisom_map(rows: np.ndarray) -> np.ndarray:
    from minisom import MiniSom

    som = MiniSom(SIDE, SIDE, rows.shape[1], SIGMA, sigma_decay_function="linear_decay_to_one", random_seed=0)
    som.train(rows, len(rows), random_order=True)
    return som.get_weights().reshape(SIDE**2, -1)


def quantization_error(rows: np.ndarray, units: np.ndarray) -> float:
    from sklearn.metrics import pairwise_distances_argmin_min

    return pairwise_distances_argmin_min(rows.astype(np.float64), np.asarray(units, np.float64))[1].mean()


ROWS = synthetic(200_000, 32)
WORKLOADS = [
    Workload(
        "som",
        "SOM, batch, 20 x 20 units, 200k x 32",
        ROWS,
        {"dclust": dclust_map, "fastersom": fastersom_map, "somoclu": somoclu_map},
        quantization_error,
        "quantization error",
        required=2,
    ),
    Workload(
        "som-online",
        "SOM, online, one epoch, 20 x 20 units, 200k x 32",
        ROWS,
        {
            "dclust": lambda rows: dclust_map(rows, algorithm="online", n_epochs=1, sigma_final=1),
            "MiniSom": minisom_map,
        },
        quantization_error,
        "quantization error",
        required=2,
        only_by_name=True,
    ),
]
