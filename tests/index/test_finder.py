import socket
from datetime import UTC, datetime

import pytest
from packaging.requirements import Requirement as R
from packaging.specifiers import SpecifierSet

from builder.errors import UsageError
from builder.events import LinkSkipped, PageFailed, Warned
from builder.index import listings
from builder.util.files import sha256_of
from tests.support.dists import make_sdist, make_wheel
from tests.support.index import JSON, SILENCE, Reply

HTML = {"Content-Type": "text/html"}


@pytest.fixture
def publish(index, tmp_path):
    def add(version, name="demo", to=index, **options):
        to.add(path := make_sdist(tmp_path, name, version), **options)
        return path

    return add


def test_events_come_in_pips_order(new_finder, index, piwheels, publish, tmp_path, events):
    sdist = publish("1.0", requires_python=">=3.6", uploaded="2020-01-02T03:04:05Z")
    piwheels.add(wheel := make_wheel(tmp_path, "demo", "1.0"))
    finder = new_finder(index_url=None)
    finder.announce(events)
    candidate = finder.sdist(R("demo==1.0"), emit=events)
    pages = (f"{index.url}/demo/", f"{piwheels.url}/demo/")
    file = f"{index.origin}/files/{sdist.name}"
    binary = f"{piwheels.origin}/files/{wheel.name}#sha256={sha256_of(wheel)}"
    assert [(type(event).__name__, *vars(event).values()) for event in events] == [
        ("IndexesChosen", (index.url, piwheels.url), ()),
        ("SearchStarted", "demo", pages),
        ("PageRequested", pages[0], index.url),
        ("PageFetched", pages[0], JSON, False),
        ("LinkFound", f"{file} (from {pages[0]}) (requires-python:>=3.6)", "1.0"),
        ("PageRequested", pages[1], piwheels.url),
        ("PageFetched", pages[1], "text/html", False),
        ("LinkSkipped", f"{binary} (from {pages[1]})", "No binaries permitted for demo"),
        ("SearchFinished", "demo", pages, 1, 0),
    ]
    assert (candidate.url, candidate.hashes) == (file, {"sha256": sha256_of(sdist)})
    assert candidate.uploaded == datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC)


@pytest.mark.parametrize(("base", "folder"), [("", "moved/here"), ("../pool/", "moved/pool")])
def test_relative_links_follow_the_redirect_and_the_base(new_finder, index, base, folder):
    index.always("/simple/demo/", Reply(301, {"Location": "/moved/here/"}))
    index.always("/moved/*", Reply(200, HTML, f'<base href="{base}"><a href="demo-1.zip">x</a>'))
    assert new_finder().sdist(R("demo")).url == f"{index.origin}/{folder}/demo-1.zip"


def test_odd_links_are_skipped_and_the_page_is_kept(new_finder, index, tmp_path, events):
    local = make_sdist(tmp_path, "demo", "9").as_uri()
    names = ["demo-2013d.tar.gz", "demo-2.egg", "demo-2.exe", local, "demo-1.tar.gz"]
    index.always("*", Reply(200, HTML, "".join(f'<a href="{name}">x</a>' for name in names)))
    assert new_finder().sdist(R("demo"), emit=events).filename == "demo-1.tar.gz"
    assert [event.reason for event in events.of(LinkSkipped)] == [
        "invalid version: 2013d",
        "unsupported archive format: .egg",
        "unsupported archive format: .exe",
        "a remote page links to a local file",
    ]


def test_spellings_are_one_project_and_one_version(new_finder, index, publish):
    publish("1.0", "Foo_Bar")
    finder = new_finder()
    found = {finder.sdist(R(text)) for text in ("Foo_Bar==1", "foo.bar==1.0.0", "foo-bar")}
    assert [candidate.name for candidate in found] == ["foo-bar"]
    assert index.paths == ["/simple/foo-bar/"]


@pytest.mark.parametrize("format", ["json", "html"])
@pytest.mark.parametrize("yanked", [True, "broken"])
def test_a_yanked_release_needs_a_pin(new_finder, index, publish, events, fails, format, yanked):
    index.format = format
    publish("1.0")
    publish("2.0", yanked=yanked)
    finder = new_finder()
    assert str(finder.sdist(R("demo"))) == "demo 1.0"
    assert "demo==2.0" in fails("not-found", finder.sdist, R("demo==2.*")).hint
    assert str(finder.sdist(R("demo==2.0"), emit=events)) == "demo 2.0"
    (warning,) = events.of(Warned)
    assert warning.kind == "yanked"
    assert warning.message.endswith("<none given>" if yanked is True else yanked)


def test_requires_python(new_finder, publish, fails):
    publish("1.0", requires_python="no such thing")
    publish("2.0", requires_python=">=3.12")
    assert str(new_finder().sdist(R("demo"))) == "demo 1.0"
    failure = fails("requires-python", new_finder().sdist, R("demo==2.0"))
    assert ">=3.12" in failure.message
    assert "fits: newer." in failure.hint


@pytest.mark.parametrize(
    ("tag", "verdict"),
    [("py3-none-any", "any.whl fits"), ("py3-none-win32", "no published wheel fits")],
)
def test_a_release_with_wheels_only(new_finder, index, publish, tmp_path, fails, tag, verdict):
    publish("1.0")
    index.add(make_wheel(tmp_path, "demo", "2.0", tag=tag))
    failure = fails("no-sdist", new_finder().sdist, R("demo==2.0"))
    assert verdict in failure.message
    assert "with an sdist are 1.0" in failure.hint


def test_what_is_not_found_gets_the_nearest_thing(new_finder, publish, fails):
    for major in range(1, 12):
        publish(str(major))
    sdist = new_finder().sdist
    assert "are 3, 4, 5, 6, 7, 8." in fails("not-found", sdist, R("demo==5.5")).hint
    assert "no project named dmeo" in fails("not-found", sdist, R("dmeo")).message
    assert "demo==1.2" in fails("not-found", sdist, R("demo-1.2")).hint


def test_prereleases_and_constraints(new_finder, publish):
    for version in ("1.0", "1.5", "2.0rc1"):
        publish(version)
    constraints = [R("Demo<1.5"), R("demo<1; platform_machine != 'armv7l'"), R("other<1")]
    assert str(new_finder().sdist(R("demo"))) == "demo 1.5"
    assert str(new_finder().sdist(R("demo>1.5"))) == "demo 2.0rc1"
    assert str(new_finder(pre=True).sdist(R("demo"))) == "demo 2.0rc1"
    assert str(new_finder().sdist(R("demo"), constraints=constraints)) == "demo 1.0"


def test_a_missing_hash_is_computed_and_a_wrong_one_fatal(new_finder, publish, fails):
    sdist = publish("1", hashes={})
    publish("2", hashes={"sha256": "0" * 64})
    finder = new_finder()
    bare, wrong = finder.sdist(R("demo==1")), finder.sdist(R("demo==2"))
    assert finder.fetcher.download(bare.url, hashes=bare.hashes).name == sha256_of(sdist)
    fails("hash-mismatch", finder.fetcher.download, wrong.url, hashes=wrong.hashes)


def test_a_named_index_that_is_down_is_not_an_empty_one(new_finder, serve, publish, events, fails):
    publish("1.0")
    extra = serve()
    extra.always("*", Reply(503))
    finder = new_finder(extra_index_url=(extra.url,))
    fails("index-unavailable", finder.sdist, R("demo"), emit=events)
    assert "503" in events.of(PageFailed)[0].reason
    extra.mend()
    assert str(finder.sdist(R("demo"))) == "demo 1.0"


def test_a_refused_connection(new_finder, fails):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        finder = new_finder(index_url=f"http://127.0.0.1:{deaf.getsockname()[1]}/simple")
        assert "connection error" in fails("index-unavailable", finder.sdist, R("demo")).message


@pytest.mark.parametrize("reply", [Reply(503), Reply(429, {"Retry-After": "50"}), SILENCE])
def test_piwheels_down_is_one_warning(new_finder, piwheels, publish, events, monkeypatch, reply):
    if reply.status != 503:
        monkeypatch.setattr(listings, "_OPTIONAL_DEADLINE", 0.5)
    piwheels.always("*", reply)
    publish("1.0")
    publish("1.0", "other")
    finder = new_finder(index_url=None)
    assert str(finder.sdist(R("demo"), emit=events)) == "demo 1.0"
    assert list(finder.candidates("other", SpecifierSet(), emit=events))
    assert [warning.kind for warning in events.of(Warned)] == ["index"]
    assert "/simple/other/" not in piwheels.paths


def test_piwheels_is_left_out_or_made_binding(new_finder, piwheels, publish, fails):
    publish("1.0")
    piwheels.always("*", Reply(503))
    new_finder().sdist(R("demo"))
    new_finder(index_url=None, no_extra_index=True).sdist(R("demo"))
    assert not piwheels.requests
    named = new_finder(index_url=None, extra_index_url=(f"{piwheels.url}/",))
    fails("index-unavailable", named.sdist, R("demo"))


def test_a_package_tied_to_an_index(new_finder, serve, index, publish):
    private = serve()
    publish("99")
    publish("1", to=private)
    assert str(new_finder(package_index=(f"Demo={private.url}",)).sdist(R("demo"))) == "demo 1"
    assert not index.requests


def test_the_first_index_wins_a_filename(new_finder, serve, publish, tmp_path):
    first, extra = sha256_of(publish("1.0")), serve()
    extra.add(make_sdist(tmp_path, "demo", "1.0", {"other": "bytes"}))
    finder = new_finder(extra_index_url=(extra.url,))
    assert finder.sdist(R("demo")).hashes == {"sha256": first}
    assert len(list(finder.candidates("demo", SpecifierSet()))) == 1


def test_as_of(new_finder, publish, fails):
    publish("1", uploaded="2020-01-01T00:00:00Z")
    publish("2", uploaded="2022-01-01T00:00:00Z")
    finder = new_finder(as_of=datetime(2021, 1, 1, tzinfo=UTC))
    assert str(finder.sdist(R("demo"))) == "demo 1"
    assert "2022-01-01" in fails("not-found", finder.sdist, R("demo==2")).hint


def test_an_undated_file_takes_its_releases_date(new_finder, serve, publish, tmp_path, events):
    undated = serve("html")
    for version, year in (("1", 2020), ("2", 2022)):
        publish(version, uploaded=f"{year}-01-01T00:00:00Z")
        undated.add(make_wheel(tmp_path, "demo", version))
    finder = new_finder(extra_index_url=(undated.url,), as_of=datetime(2021, 1, 1, tzinfo=UTC))
    best = next(finder.candidates("demo", SpecifierSet()))
    finder.warn_about(best, events)
    assert (best.filename, best.uploaded.year, events) == ("demo-1-py3-none-any.whl", 2020, [])


def test_a_release_that_nobody_dates_gets_a_warning(new_finder, publish, events):
    publish("1")
    new_finder(as_of=datetime(2021, 1, 1, tzinfo=UTC)).sdist(R("demo"), emit=events)
    assert [warning.kind for warning in events.of(Warned)] == ["as-of"]


def test_find_links(new_finder, index, publish, tmp_path, events):
    sdist = publish("1")
    make_sdist(tmp_path, "demo-extras", "5")
    (page := tmp_path / "site" / "links.html").parent.mkdir()
    page.write_text(f'<a href="../{sdist.name}">x</a>')
    for place in (tmp_path, sdist, page, page.parent, tmp_path.as_uri(), f"{index.url}/demo/"):
        finder = new_finder(no_index=True, find_links=(str(place),))
        candidate = finder.sdist(R("demo"), emit=events)
        assert finder.fetcher.download(candidate.url).name == sha256_of(sdist)
    assert index.paths.count("/simple/demo/") == 1


def test_an_index_in_a_folder(new_finder, tmp_path):
    sdist = make_sdist(tmp_path / "simple" / "demo", "demo", "1")
    sdist.with_name("index.html").write_text(f'<a href="{sdist.name}">x</a>')
    assert new_finder(index_url=str(tmp_path / "simple")).sdist(R("demo")).url == sdist.as_uri()


def test_direct_urls(new_finder, index, tmp_path, fails):
    sdist, finder = make_sdist(tmp_path, "demo", "1.2"), new_finder()
    url = index.add(sdist)
    candidate = finder.sdist(R(f"demo @ {url}#sha256={sha256_of(sdist)}"))
    assert (candidate.url, candidate.hashes) == (url, {"sha256": sha256_of(sdist)})
    assert not index.requests
    unnamed = index.add(sdist.rename(tmp_path / "main.tar.gz"))
    assert str(finder.sdist(R(f"demo @ {unnamed}"))) == "demo 1.2"
    fails("unresolvable", finder.sdist, R(f"demo @ {url}"), constraints=[R("demo<1")])
    fails("no-sdist", finder.sdist, R(f"demo @ {index.origin}/demo-1-py3-none-any.whl"))
    fails("not-found", finder.sdist, R(f"demo @ hg+{index.origin}/demo.git"))


def test_links_are_current_unless_remembered(new_finder, publish):
    finder = new_finder()
    publish("1")
    finder.sdist(R("demo"))
    publish("2", yanked=True)
    assert [str(link.version("demo")) for link in finder.links("Demo")] == ["1", "2"]
    assert len(finder.links("demo", remember=True)) == 1


@pytest.mark.parametrize(
    "wrong",
    [
        {"index_url": "index.example/simple"},
        {"index_url": "ftp://index.example"},
        {"index_url": "https://user:hunter/2@index.example"},
        {"package_index": ("https://user:hunter2@index.example",)},
    ],
)
def test_a_wrong_address_is_a_usage_error(new_finder, wrong):
    with pytest.raises(UsageError) as caught:
        new_finder(**wrong)
    assert "hunter" not in caught.value.message


def test_pre_releases_by_project(new_finder, publish, fails):
    publish("1")
    publish("2rc1")
    assert str(new_finder(all_releases=("Demo",)).sdist(R("demo"))) == "demo 2rc1"
    final = new_finder(pre=True, only_final=(":all:",))
    assert str(final.sdist(R("demo"))) == "demo 1"
    assert "--only-final" in fails("not-found", final.sdist, R("demo>=2rc1")).message
