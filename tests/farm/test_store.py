"""The store, in a folder and in a bucket. Every endpoint here is on loopback, and has keys."""

import contextlib
import http.server
import threading
import time
from datetime import timedelta

import pytest

from builder.errors import UsageError
from builder.farm.config import FarmConfig
from builder.farm.store import bucket, retention
from builder.farm.store.files import FileKind, Store, StoreUnavailable
from tests.support.farm import Proxy


def test_empty_stores_empty_files_and_deleting_twice(any_farm):
    store = any_farm.store
    assert list(store.inventory(FileKind.LOGS)) == []
    sha256 = store.put(FileKind.LOGS, b"")
    assert store.read(FileKind.LOGS, sha256) == b""
    for _ in range(2):
        store.delete(FileKind.LOGS, sha256)
    assert list(store.inventory(FileKind.LOGS)) == []


def test_prune_needs_no_bulk_delete(shared_farm, s3, monkeypatch):
    shared_farm.submit("demo", "1")
    monkeypatch.setattr(retention, "_GRACE_PERIOD", timedelta(days=-1))
    shared_farm.store.put(FileKind.LOGS, b"unneeded")
    with Proxy(methods=("GET", "HEAD", "PUT", "DELETE")) as proxy:
        proxy.upstream = s3.endpoint
        assert "Files deleted: 1" in shared_farm.run("prune", BUILDER_FARM_S3_ENDPOINT=proxy.url)
    assert list(shared_farm.store.inventory(FileKind.LOGS)) == []


def test_wrong_keys_for_the_bucket_are_explained(shared_farm):
    shared_farm.submit("demo", "1")
    said = shared_farm.run("check", status=3, BUILDER_FARM_S3_SECRET_ACCESS_KEY="hunter2")
    assert "Cannot use the store s3://farm/" in said
    assert "hunter2" not in said


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_a_variable_names_the_endpoint_unless_the_setting_does(s3, monkeypatch, variable):
    config = FarmConfig(**s3.new_store())
    monkeypatch.setenv(variable, s3.endpoint)
    Store(config.replace(s3_endpoint=None)).set_owner("ours")
    monkeypatch.setenv(variable, f"{s3.endpoint}/elsewhere")
    assert Store(config).owner() == "ours"


@pytest.mark.parametrize(
    ("name", "ending"), [("endpoint", "x"), ("endpoint", "99"), ("access_key_id", "\n")]
)
def test_a_value_that_cannot_be_sent_is_named(s3, name, ending):
    settings = s3.new_store()
    settings[f"s3_{name}"] += ending
    with pytest.raises(UsageError, match=f"s3-{name.replace('_', '-')}"):
        Store(FarmConfig(**settings))


@pytest.mark.parametrize("token", ["another-account", "two\nlines"])
def test_a_token_in_the_environment_goes_only_with_the_key_there(s3, monkeypatch, token):
    def token_sent(config):
        with Proxy() as proxy:
            proxy.upstream = s3.endpoint
            with contextlib.suppress(StoreUnavailable):
                Store(config.replace(s3_endpoint=proxy.url)).owner()
        return proxy.headers[0]["X-Amz-Security-Token"]

    config = FarmConfig(**s3.new_store())
    monkeypatch.setenv("AWS_SESSION_TOKEN", token)
    assert token_sent(config) is None
    assert token_sent(config.replace(s3_session_token="ours")) == "ours"

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.KEY)
    if token.isprintable():
        assert token_sent(config.replace(s3_access_key_id=None)) == token
    else:
        with pytest.raises(UsageError, match="AWS_SESSION_TOKEN has a line break"):
            token_sent(config.replace(s3_access_key_id=None))


class SlowUplink(http.server.BaseHTTPRequestHandler):
    def do_PUT(self):
        time.sleep(0.1)
        self.server.received = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("ETag", '"stored"')
        self.send_header("Content-Length", "0")
        self.end_headers()


@contextlib.contextmanager
def store_behind(handler, s3):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        settings = s3.new_store() | {"s3_endpoint": f"http://127.0.0.1:{server.server_port}"}
        try:
            yield Store(FarmConfig(**settings)), server
        finally:
            server.shutdown()


def test_a_large_upload_may_take_longer_than_a_server_may_be_silent(s3, monkeypatch):
    monkeypatch.setattr(bucket, "_SILENCE", timedelta(milliseconds=10))
    wheel = bytes(bucket.SMALL_UPLOAD + 1)
    with store_behind(SlowUplink, s3) as (store, server):
        store.put(FileKind.WHEELS, wheel)
    assert server.received == wheel


class Silent(http.server.BaseHTTPRequestHandler):
    def do_PUT(self):
        self.rfile.read()  # until the client hangs up


def test_a_small_upload_does_not_wait_for_a_store_that_has_gone_silent(s3, monkeypatch):
    monkeypatch.setattr(bucket, "_SILENCE", timedelta(milliseconds=10))
    with store_behind(Silent, s3) as (store, _), pytest.raises(StoreUnavailable):
        store.put(FileKind.LOGS, b"log")
