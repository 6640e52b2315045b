"""A scaler straight after `weigh` would give the same clusters as no weights at all."""

import pytest

import dclust

WEIGH = {"use": "weigh", "by": [1, 1, 1, 4]}


@pytest.mark.parametrize("scaler", ["standardize", "minmax"])
def test_a_scaler_that_undoes_the_weights_is_refused(scaler, job):
    with pytest.raises(dclust.InputError, match=f"Put weigh after {scaler}"):
        dclust.run(job(WEIGH, scaler, "kmeans"))
