import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.farm import Farm
from tests.support.servers import S3, Postgres

QUICK = {"worker_timeout": 3, "retry_delay": 0.2, "verify_share": 0}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def _server(kind, hint):
    if not kind.program():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(hint)
    return kind()


@pytest.fixture(scope="session")
def postgres():
    with _server(Postgres, "PostgreSQL is not installed.") as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with _server(S3, "SeaweedFS is not installed: put micromamba or weed on PATH.") as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def farm(tmp_path, index):
    """With the defaults: SQLite and a folder."""
    with Farm(tmp_path, index.url, **QUICK) as farm:
        yield farm


@pytest.fixture
def postgres_farm(tmp_path, index, postgres):
    with Farm(tmp_path, index.url, **QUICK, **postgres.new_database()) as farm:
        yield farm


@pytest.fixture
def shared_farm(tmp_path, index, postgres, s3):
    """As on many machines: PostgreSQL and a bucket."""
    with Farm(tmp_path, index.url, **QUICK, **postgres.new_database(), **s3.new_store()) as farm:
        yield farm


@pytest.fixture(params=["farm", "shared_farm"])
def any_farm(request):
    return request.getfixturevalue(request.param)
