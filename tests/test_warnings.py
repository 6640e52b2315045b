from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dclust
from dclust.engine.context import Observer, using
from dclust.errors import warn, warnings_to


@pytest.mark.filterwarnings("error::dclust.DclustWarning")
def test_choosing_k_silences_no_other_thread():
    heard, n_sent = [], 0

    def other_run():
        with warnings_to(heard.append):
            warn("to its record")
        with pytest.raises(dclust.DclustWarning):
            warn("to its user")

    class Meanwhile(Observer):
        def check(self):
            nonlocal n_sent
            n_sent += 1
            pool.submit(other_run).result()

    with ThreadPoolExecutor(1) as pool, using(observer=Meanwhile()):
        dclust.choose_k(dclust.KMeans(random_state=0), np.random.default_rng(0).random((50, 2)), [1, 2])
    assert len(heard) == n_sent > 0
