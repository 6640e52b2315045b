"""Stores that refuse some requests: the S3 server behind a proxy, and a web server, both on loopback."""

import re
import threading
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import numpy as np
import obstore.store
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dclust
from dclust.cli.statuses import FAILED, exit_status_of
from dclust.data.output.examples import write_example
from dclust.data.storage import retries
from dclust.data.storage.locations import object_store
from dclust.data.storage.objects import objects_at
from dclust.service.job.loading import load_job
from dclust.service.pipeline.plan import make_plan


class Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if status := self.server.fault(self):
            self.send_error(status)
            return
        connection = HTTPConnection(self.server.behind)
        connection.request(self.command, self.path, body, dict(self.headers))
        answer = connection.getresponse()
        self.send_response_only(answer.status)
        for header in answer.getheaders():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer.read())
        connection.close()

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


class Files(SimpleHTTPRequestHandler):
    def send_head(self):
        return self.send_error(status) if (status := self.server.fault(self)) else super().send_head()

    def send_error(self, status, *_):
        super().send_error(self.server.absent if status == 404 else status)


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.fault, server.url = lambda request: None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_PAUSES", (0, 0, 0))


@pytest.fixture
def proxy(s3, s3_endpoint, monkeypatch):
    # obstore's own retries of a 503 would take many seconds.
    hasty = partial(obstore.store.from_url, retry_config={"max_retries": 0})
    monkeypatch.setattr(obstore.store, "from_url", hasty)
    with serving(Proxy) as server:
        server.behind = s3_endpoint.removeprefix("http://")
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving(partial(Files, directory=tmp_path)) as server:
        yield server


class Refusing:
    """Answers the requests of some numbers with a status."""

    def __init__(self, status, numbers):
        self.status, self.numbers, self.counter = status, numbers, count()

    def __call__(self, request):
        return self.status if next(self.counter) in self.numbers else None


def test_planning_outlasts_a_refusal_of_any_request_and_a_lasting_one_is_no_bad_input(s3, proxy, job):
    write_example("blobs", f"{s3}/in.zarr", rows=60)
    places = {"source": {"store": f"{s3}/in.zarr"}, "results": {"store": f"{s3}/out", "report": False}}
    first = dclust.run(job("standardize", **places))
    labelling = load_job(job(model=f"{s3}/out", **places))
    proxy.fault = Refusing(None, ())
    make_plan(labelling)
    n_requests = next(proxy.fault.counter)
    assert n_requests > 10
    for number in range(n_requests):
        status = (403, 503)[number % 2]
        proxy.fault = Refusing(status, [number])
        plan = make_plan(labelling)
        assert (plan.table.fingerprint(), plan.saved_model.run_id) == (first.input_fingerprint, first.run_id)
        proxy.fault = Refusing({403: 503, 503: 403}[status], range(number, 10**6))
        with pytest.raises(OSError, match=r"was refused|503") as raised:
            make_plan(labelling)
        assert exit_status_of(raised.value) == FAILED


def test_nested_retries_do_not_multiply():
    attempts = count(1)

    def fail():
        raise OSError(f"attempt {next(attempts)}")

    with pytest.raises(OSError, match="attempt 4"):
        retries.retrying(retries.retrying, fail)


@pytest.mark.parametrize(
    "is_refused",
    [
        lambda request: "x-amz-copy-source" in request.headers,
        lambda request: "x-amz-copy-source" in request.headers and request.path.endswith("data/zarr.json"),
        lambda request: request.command in ("DELETE", "POST"),
    ],
    ids=["first copy", "later copy", "deletion"],
)
def test_a_forced_import_that_cannot_be_moved_into_place_leaves_the_new_store(is_refused, s3, proxy):
    location = f"{s3}/a.zarr"
    write_example("iris", location)
    proxy.fault = lambda request: 403 * is_refused(request)
    with pytest.raises(OSError, match="The new store is whole at") as raised:
        write_example("blobs", location, rows=30, force=True)
    proxy.fault = lambda request: None
    kept = dclust.open_table(re.search(r"at (\S+),", str(raised.value))[1], array="data")
    scale = dclust.StandardScaler().fit(kept).scale_
    write_example("blobs", location, rows=30, force=True)
    assert_array_equal(dclust.StandardScaler().fit(dclust.open_table(location)).scale_, scale)
    assert objects_at(location).folders("") == ["data", "truth"]


def test_a_forced_import_that_cannot_be_written_leaves_the_old_store(s3, proxy):
    write_example("iris", f"{s3}/a.zarr")
    before = object_store(s3).list().collect()
    proxy.fault = lambda request: 403 * (request.command == "PUT" and "/data/c/" in request.path)
    with pytest.raises(OSError, match="was refused"):
        write_example("blobs", f"{s3}/a.zarr", rows=30, force=True)
    assert [meta for meta in object_store(s3).list().collect() if meta in before] == before


@pytest.mark.parametrize(
    "host",
    ["bucket.s3.us-east-1.amazonaws.com", "s3.amazonaws.com/bucket", "account.blob.core.windows.net/c"],
)
def test_a_web_address_of_a_bucket_is_plain_http(host):
    assert type(object_store(f"https://{host}/a.zarr")) is obstore.store.HTTPStore  # no request is made


@pytest.mark.parametrize("absent", [403, 404])
def test_a_zarr_2_store_on_the_web_is_read_right_whichever_request_is_refused(absent, web, tmp_path):
    values = np.arange(12.0).reshape(6, 2)
    values[4:] = np.nan
    encoding = {"data": {"chunks": (2, 2), "scale_factor": 0.5, "dtype": "i2", "_FillValue": -1}}
    xr.Dataset({"data": (("row", "band"), values)}).to_zarr(
        tmp_path / "a.zarr", zarr_format=2, encoding=encoding
    )
    (tmp_path / "a.zarr/data/2.0").unlink(missing_ok=True)

    def mean():
        table = dclust.open_table(f"{web.url}/a.zarr", features="band", absent_chunks="missing")
        return dclust.StandardScaler().fit(table).mean_.tolist()

    web.absent, web.fault = absent, Refusing(None, ())
    assert mean() == [3, 4]
    for number in range(next(web.fault.counter)):
        web.fault = Refusing(403, [number])
        assert retries.retrying(mean) == [3, 4]
    web.fault = lambda request: 403
    with pytest.raises(OSError, match="without credentials"):
        mean()
