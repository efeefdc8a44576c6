"""A token in a URL is never shown, and a recorded file is found again without it."""

import hashlib
import json

import pytest
from packaging.requirements import Requirement

from builder.errors import Cause
from builder.index.recorded import download_recorded
from builder.settings import Settings
from builder.sources.fetch import fetch_source
from builder.util.url_secrets import remember_secrets, without_secrets
from tests.support.dists import make_sdist
from tests.support.index import JSON, Reply


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "https://a:b@x.example/f.whl?sig=abcdef#sha256=1",
            "https://x.example/f.whl?****#sha256=1",
        ),
        (
            "Cannot get http://x.example/f?c2VjcmV0==: 404.",
            "Cannot get http://x.example/f?****: 404.",
        ),
        ("(from https://x.example/?key=abcdef).", "(from https://x.example/?****)."),
        ("'https://x.example/hushhush/simple/a/'", "'https://x.example/****/simple/a/'"),
        ("In https://cdn.example/t/hush%68ush, too", "In https://cdn.example/t/****, too"),
        ("https://x.example/Zq81mKd02LpwQx7T/a.zip", "https://x.example/****/a.zip"),
        ("https://x.example/a.zip?raw=true&dl=1", None),
        (f"https://x.example/packages/ab/cd/{'0f' * 30}/a-1.tar.gz", None),
        ("git+https://x.example/Some_Library_BME280.git@v1#subdirectory=a", None),
        ("Is it https://x.example/a? file:///hushhush/a", None),
    ],
)
def test_what_is_hidden(text, shown):
    remember_secrets("https://x.example/hushhush/simple")
    assert without_secrets(text) == (shown or text)
    assert without_secrets(shown or text) == (shown or text)


@pytest.mark.parametrize("flag", ["index_url", "find_links"])
def test_a_token_reaches_no_event_or_source_and_the_file_is_found_again(
    new_finder, new_fetcher, cache, index, events, fails, tmp_path, flag
):
    data = make_sdist(tmp_path, "acme", "1.0").read_bytes()
    sha256, path = hashlib.sha256(data).hexdigest(), "/t/marked-path/files/acme-1.0.tar.gz"
    files = [{"url": f"{index.origin}{path}?key=marked-query", "hashes": {"sha256": sha256}}]
    index.always(
        "/t/marked-path/simple*", Reply(200, {"Content-Type": JSON}, json.dumps({"files": files}))
    )
    index.script(path, Reply(503))
    index.always(path, Reply(200, {}, data))
    place = f"{index.origin}/t/marked-path/simple"
    given = {flag: place if flag == "index_url" else (f"{place}?key=marked-too",)}
    finder = new_finder(**given)
    sdist = fetch_source(Requirement("acme"), finder, cache, finder.settings, events)
    missing = fails(Cause.NOT_FOUND, finder.sdist, Requirement("absent"))
    assert "marked" not in repr([events, sdist.source, sdist.shown, missing.message])

    sdist.archive.unlink()
    recorded = sdist.source.filename, sdist.source.url, sha256
    others = Settings(index_url=index.url)
    failure = fails(Cause.NOT_FOUND, download_recorded, *recorded, new_fetcher(), others)
    assert "--index-url" in failure.message
    settings = Settings(**{"index_url": index.url} | given)
    assert download_recorded(*recorded, new_fetcher(**given), settings).read_bytes() == data


def test_a_file_on_no_page_gets_its_token_from_the_place_that_is_named(new_fetcher, index):
    index.always("/marked-crates/dl/a/1/download", Reply(200, {}, b"crate"))
    given = {"index_url": index.url, "crate_index": f"sparse+{index.origin}/marked-crates/index/"}
    fetcher = new_fetcher(**given)
    url = without_secrets(f"{index.origin}/marked-crates/dl/a/1/download")
    assert "marked" not in url
    sha256 = hashlib.sha256(b"crate").hexdigest()
    assert download_recorded("a-1.crate", url, sha256, fetcher, Settings(**given)).name == sha256
