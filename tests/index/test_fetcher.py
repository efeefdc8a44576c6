import gzip
import hashlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from builder.errors import Cancelled
from builder.events import Retrying
from builder.index.fetcher import Fetcher
from builder.settings import Settings
from builder.util.files import sha256_of
from tests.support.dists import make_sdist
from tests.support.index import CUT, SILENCE, STALL, Reply


@pytest.fixture
def sdist(tmp_path):
    return make_sdist(tmp_path, "demo", "1.0")


@pytest.fixture
def url(index, sdist):
    return index.add(sdist)


def test_a_file_is_downloaded_once(new_fetcher, index, sdist, url, events):
    paths = [new_fetcher().download(url, sha256=sha256_of(sdist), emit=events) for _ in range(2)]
    assert [path.name for path in paths] == [sha256_of(sdist)] * 2
    assert events.kinds == ["DirectoryCreated", "Downloading", "UsingCached"]
    assert len(index.requests) == 1


def test_threads_that_want_one_file_share_the_download(new_fetcher, index, sdist, url):
    fetcher = new_fetcher()
    with ThreadPoolExecutor(8) as pool:
        paths = set(pool.map(lambda _: fetcher.download(url, sha256=sha256_of(sdist)), range(8)))
    assert len(paths) == len(index.requests) == 1


def test_a_cached_download_imports_no_http_client(cache, sdist):
    program = f"""
import sys, pathlib
from builder.cache.store import Cache
from builder.index.fetcher import Fetcher
from builder.settings import Settings
folder = pathlib.Path({str(cache.folder)!r})
with Cache(folder) as cache, Fetcher(Settings(offline=True), cache) as f:
    f.download("https://files.example/a.tar.gz", sha256={cache.add_file(sdist).name!r})
print({{"httpx", "ssl"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_damaged_file_in_the_cache_is_fetched_again(new_fetcher, sdist, url):
    new_fetcher().download(url).write_bytes(b"rot")
    assert new_fetcher().download(url, sha256=sha256_of(sdist)).read_bytes() == sdist.read_bytes()


def test_a_file_with_no_hash_is_trusted_from_the_cache_only_offline(new_fetcher, index, sdist, url):
    for settings in ({}, {}, {"offline": True}):
        assert new_fetcher(**settings).download(url).name == sha256_of(sdist)
    assert len(index.requests) == 2


def test_another_algorithm_also_finds_the_cached_file(new_fetcher, index, sdist, url):
    hashes = {"md5": hashlib.md5(sdist.read_bytes()).hexdigest()}
    assert new_fetcher().download(url, hashes=hashes) == new_fetcher().download(url, hashes=hashes)
    assert len(index.requests) == 1


@pytest.mark.parametrize("algorithm", ["sha256", "md5"])
def test_a_wrong_hash_is_fatal_and_caches_nothing(new_fetcher, cache, url, fails, algorithm):
    fails("hash-mismatch", new_fetcher().download, url, hashes={algorithm: "0" * 64})
    assert not list(cache.folder.glob("files/*/*")) + list(cache.folder.glob("notes/*/*"))


def test_a_local_file_is_copied(new_fetcher, tmp_path, events, fails):
    sdist = make_sdist(tmp_path / "a b%", "demo", "1.0")
    fetcher = new_fetcher(offline=True)
    assert fetcher.download(sdist.as_uri(), emit=events).name == sha256_of(sdist)
    assert [event.path for event in events] == [str(sdist)]
    fails("not-found", fetcher.download, (tmp_path / "gone.zip").as_uri())


def test_offline_names_what_is_missing(new_fetcher, index, url, fails):
    failure = fails("index-unavailable", new_fetcher(offline=True).download, url)
    assert "demo-1.0.tar.gz" in failure.message
    assert not index.requests


@pytest.mark.parametrize(
    ("status", "cause"),
    [(404, "not-found"), (410, "not-found"), *((s, "index-unavailable") for s in (400, 401, 403))],
)
def test_refusals_are_not_retried(new_fetcher, index, url, fails, status, cause):
    index.always("*", Reply(status))
    failure = fails(cause, new_fetcher().download, url)
    assert str(status) in failure.message
    assert ("credentials" in failure.hint) == (status in (401, 403))
    assert len(index.requests) == 1


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply(429, {"Retry-After": "0"}), "429 Too Many Requests"),
        (Reply(503, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}), "503 Service Unavailable"),
        (Reply(500), "500 Internal Server Error"),
        (CUT, "the body was cut short"),
        (STALL, "the body stalled"),
        (SILENCE, "no answer"),
    ],
)
def test_passing_faults_are_retried(new_fetcher, index, sdist, url, events, fails, reply, reason):
    timeout = 0.5 if reply in (STALL, SILENCE) else 15
    index.script("*", reply, reply)
    download = new_fetcher(retries=0, index_timeout=timeout).download
    assert reason in fails("index-unavailable", download, url).message
    assert new_fetcher(index_timeout=timeout).download(url, emit=events).name == sha256_of(sdist)
    assert reason in events.of(Retrying)[0].reason


def test_retries_are_bounded(new_fetcher, index, url, events, fails):
    index.always("*", Reply(502))
    fails("index-unavailable", new_fetcher(retries=2).download, url, emit=events)
    assert len(index.requests) == 3
    assert [event.retries_left for event in events.of(Retrying)] == [1, 0]


def test_a_long_retry_after_is_not_waited_for(new_fetcher, index, url, fails):
    index.always("*", Reply(429, {"Retry-After": "3600"}))
    assert "3600 seconds" in fails("index-unavailable", new_fetcher().download, url).message


def test_closing_ends_the_wait_that_retry_after_asks_for(cache, index, url):
    index.always("*", Reply(429, {"Retry-After": "50"}))
    waiting = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with Fetcher(Settings(), cache) as fetcher:
            page = pool.submit(fetcher.page, url, emit=lambda _: waiting.set())
            waiting.wait()
        assert isinstance(page.exception(), Cancelled)
    assert len(index.requests) == 1


def test_a_download_over_the_limit(new_fetcher, url, fails):
    failure = fails("limit", new_fetcher(max_download_size=10).download, url)
    assert "--max-download-size" in failure.hint


def test_content_encoding_does_not_alter_an_archive(new_fetcher, index, sdist, url):
    index.always("*", Reply(200, {"Content-Encoding": "gzip"}, sdist.read_bytes()))
    assert new_fetcher().download(url).name == sha256_of(sdist)
    assert index.requests[0].headers["Accept-Encoding"] == "identity"


def test_a_redirect_to_a_local_file_is_refused(new_fetcher, index, sdist, url, fails):
    index.always("*", Reply(302, {"Location": sdist.as_uri()}))
    assert "not HTTP" in fails("index-unavailable", new_fetcher().download, url).message


def test_a_redirect_loop_ends(new_fetcher, index, url, fails):
    index.always("*", Reply(302, {"Location": url}))
    assert "redirects" in fails("index-unavailable", new_fetcher().download, url).message


def test_a_page_is_revalidated_by_etag(new_fetcher, index, url, tmp_path):
    address = f"{index.url}/demo/"
    first, second = new_fetcher().page(address), new_fetcher().page(address)
    assert (first.from_cache, second.from_cache, second.body) == (False, True, first.body)
    index.add(make_sdist(tmp_path, "demo", "2.0"))
    assert b"demo-2.0" in new_fetcher().page(address).body
    assert [request.status for request in index.requests] == [200, 304, 200]


def test_a_page_is_revalidated_by_date(new_fetcher, index):
    date = "Wed, 21 Oct 2015 07:28:00 GMT"
    index.script("*", Reply(200, {"Last-Modified": date}, "old"), Reply(304))
    assert [new_fetcher().page(index.url).body for _ in range(2)] == [b"old", b"old"]
    assert index.requests[1].headers["If-Modified-Since"] == date


def test_offline_remembers_pages_and_their_absence(new_fetcher, index, url, fails):
    present, absent = f"{index.url}/demo/", f"{index.url}/other/"
    body = new_fetcher().page(present).body
    assert new_fetcher().page(absent) is None
    offline = new_fetcher(offline=True)
    assert (offline.page(present).body, offline.page(absent)) == (body, None)
    fails("index-unavailable", offline.page, f"{index.url}/never-seen/")
    assert len(index.requests) == 2


def test_the_page_limit_counts_decompressed_bytes(new_fetcher, index, fails):
    index.always("*", Reply(200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 3_000_000)))
    assert len(new_fetcher().page(index.url).body) == 3_000_000
    assert (
        "--max-page-size" in fails("limit", new_fetcher(max_page_size=10**5).page, index.url).hint
    )


def test_a_truncated_gzip_page_is_not_taken_for_whole(new_fetcher, index, fails):
    index.always("*", Reply(200, {"Content-Encoding": "gzip"}, gzip.compress(b"<a>" * 999)[:-12]))
    assert "cut short" in fails("index-unavailable", new_fetcher().page, index.url).message
