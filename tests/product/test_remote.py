"""Real HTTP and S3-protocol servers, on loopback."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import boto3
import fsspec
import pytest
import xarray as xr
from moto.server import ThreadedMotoServer

from eo_fill import open_layer
from eo_fill.core.errors import EoFillError
from eo_fill.product.read.releases import has_its_documents, intact_items
from eo_fill.product.read.store import Store
from eo_fill.product.read.verification import verify_published
from eo_fill.product.write.history import prune, rollback
from tests.product.synthetic import MONTHS
from tests.product.test_plain_readers import assert_same_layer, by_references


class Plain(SimpleHTTPRequestHandler):
    """`python -m http.server`, which ignores ranges."""

    def log_message(self, *arguments):
        pass


class Ranged(Plain):
    def do_GET(self):
        if "Range" not in self.headers:
            return super().do_GET()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with open(self.translate_path(self.path), "rb") as file:  # noqa: PTH123
            part = file.read()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.wfile.write(part)


@pytest.fixture(params=[Plain, Ranged])
def web(request, shared):
    handler = partial(request.param, directory=shared.folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name, value in {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
    }.items():
        monkeypatch.setenv(name, value)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    client = boto3.Session().client("s3")
    client.create_bucket(Bucket="layers")
    yield client
    server.stop()


def test_reading_and_verifying_over_http(web, shared):
    url = f"http://{web}/product/catalog.json"
    xr.testing.assert_identical(open_layer(url, "lai").load(), open_layer(shared.root, "lai"))
    assert verify_published(Store(url)).faults == []


@pytest.mark.parametrize("web", [Ranged], indirect=True)
def test_xarray_reads_the_references_over_http(web, shared):
    assert_same_layer(by_references(f"http://{web}/product"), shared.root)


def test_a_message_never_shows_a_password(web):
    with pytest.raises(EoFillError, match="Found no product") as raised:
        open_layer(f"http://me:hunter2@{web}/absent/catalog.json", "lai")
    assert "hunter2" not in str(raised.value)


def test_a_product_lives_its_whole_life_on_s3(bucket, empty, shared):
    empty.location = "s3://layers/filled"
    first = empty.publish()
    store = empty.store
    assert {path: store.read(path) for path in store.sizes()} == shared.files()
    assert (
        bucket.head_object(Bucket="layers", Key="filled/report.html")["ContentType"] == "text/html"
    )
    assert list(intact_items(store, first.current)["lai"]) == MONTHS
    assert has_its_documents(store, first)

    second = empty.publish(empty.draft(offset=1), version="2")
    assert rollback(store) == first
    assert prune(store).releases == [second.id]

    assert store.sizes().keys() == shared.files().keys()
    assert verify_published(store).faults == []
    layer = open_layer("s3://layers/filled/catalog.json", "lai").load()
    xr.testing.assert_identical(layer, open_layer(shared.root, "lai"))
    assert_same_layer(by_references("s3://layers/filled"), shared.root)

    with pytest.raises(EoFillError, match="Cannot write s3://absent/"):
        Store("s3://absent/filled").write("catalog.json", b"{}")
