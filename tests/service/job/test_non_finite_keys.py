from math import inf, isnan, nan

from dclust.service.job.loading import load_job


def test_nan_and_infinity_in_the_input_survive_loading_a_job_again(tmp_path):
    keys = {"store": str(tmp_path / "in"), "nodata": [nan, -9999], "where": {"depth": {"min": -inf}}}
    job = load_job({"input": keys, "step": [{"use": "kmeans"}], "output": {"store": str(tmp_path / "out")}})
    again = load_job(job)  # as `dclust run` does
    assert isnan(again.input.nodata[0])
    assert again.input.nodata[1] == -9999
    assert again.input.where["depth"].min == -inf
    assert again.digest() == job.digest()
