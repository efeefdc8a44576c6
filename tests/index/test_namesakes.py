"""One name in several places: nothing comes from a stranger in silence."""

import hashlib
import json

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from builder.errors import Cause, UsageError
from builder.events import Noted
from tests.support.dists import make_sdist, make_wheel
from tests.support.index import JSON, Reply

ACME = Requirement("acme")
ARM = "cp311-cp311-linux_armv7l"


@pytest.fixture
def ours(tmp_path):
    return lambda version, make=make_sdist, **options: make(
        tmp_path / "ours", "acme", version, {"who": "us"}, **options
    )


@pytest.fixture
def theirs(tmp_path):
    return lambda version, make=make_sdist, **options: make(
        tmp_path / "theirs", "acme", version, {"who": "them"}, **options
    )


def offered(finder, specifier="", **options):
    """What a resolver would try, in order."""
    return [each.filename for each in finder.candidates("acme", SpecifierSet(specifier), **options)]


def holding(index, path, flag):
    """The settings that offer one file through `flag`."""
    if flag == "find_links":
        return {flag: (str(path.parent),)}
    index.add(path)
    return {flag: (index.url,)}


@pytest.mark.parametrize("flag", ["extra_index_url", "find_links"])
@pytest.mark.parametrize("public", [["99"], ["1.0", "99"], ["1.0"]])
def test_a_public_project_never_stands_in_for_a_private_one(
    new_finder, index, piwheels, serve, ours, theirs, events, flag, public
):
    for version in public:
        index.add(theirs(version))
        piwheels.add(theirs(version, make_wheel))
    private = ours("1.0")
    finder = new_finder(index_url=None, **holding(serve(), private, flag))
    chosen = finder.sdist(ACME, emit=events)
    assert finder.fetcher.download(chosen.url).read_bytes() == private.read_bytes()
    assert "--package-index acme=URL" in events.of(Noted)[0].message
    assert (offered(finder), offered(finder, ">1")) == (["acme-1.0.tar.gz"], [])
    assert "--package-index" in finder.why_none("acme", SpecifierSet(">1")).hint
    assert [link.filename for link in finder.links("acme")] == ["acme-1.0.tar.gz"]


def test_a_private_wheel_is_not_outbid_by_whoever_copies_its_version(
    new_finder, index, piwheels, ours, theirs
):
    for version in ("1.0", "99"):
        index.add(theirs(version))
    index.add(theirs("99", make_wheel))
    folder = ours("1.0", make_wheel).parent
    finder = new_finder(index_url=None, find_links=(str(folder),))
    assert next(finder.candidates("acme", SpecifierSet())).url.startswith(folder.as_uri())


@pytest.mark.parametrize("make", [make_sdist, make_wheel])
def test_two_named_indexes_with_different_projects_are_refused(
    new_finder, index, serve, ours, theirs, fails, make
):
    private = serve("html")
    private.add(mine := ours("1.0", make))
    index.add(theirs("99", make))
    for main, extra in ((index, private), (private, index)):
        places = {"index_url": main.url, "extra_index_url": (extra.url,)}
        assert (
            "--package-index acme=" in fails(Cause.UNRESOLVABLE, offered, new_finder(**places)).hint
        )
        fails(Cause.UNRESOLVABLE, new_finder(**places).sdist, ACME)
        fails(Cause.UNRESOLVABLE, new_finder(**places).links, "acme")
        tied = new_finder(**places, package_index=(f"acme={private.url}",))
        assert offered(tied) == [mine.name]
        hashes = [f"sha256:{hashlib.sha256(mine.read_bytes()).hexdigest()}"]
        assert offered(new_finder(**places), hashes=hashes) == [mine.name]


def test_a_folder_of_wheels_does_not_join_two_different_projects(
    new_finder, index, serve, ours, theirs, fails, tmp_path
):
    private = serve()
    private.add(ours("1.0"))
    for version in ("1.0", "99"):
        index.add(theirs(version))
    folder = make_wheel(tmp_path / "wheels", "acme", "1.0").parent
    finder = new_finder(extra_index_url=(private.url,), find_links=(str(folder),))
    fails(Cause.UNRESOLVABLE, offered, finder)


@pytest.mark.parametrize("flag", ["extra_index_url", "find_links"])
@pytest.mark.parametrize("main_is_named", [False, True])
def test_a_farm_or_a_folder_of_wheels_works_beside_the_sdists(
    new_finder, index, piwheels, serve, ours, theirs, flag, main_is_named
):
    for version in ("1.0", "2.0"):
        index.add(theirs(version))
    wheel = ours("1.0", make_wheel, tag=ARM)
    finder = new_finder(
        index_url=index.url if main_is_named else None, **holding(serve(), wheel, flag)
    )
    assert finder.sdist(ACME).filename == "acme-2.0.tar.gz"
    assert offered(finder, prefer_binary=False) == [
        wheel.name,
        "acme-1.0.tar.gz",
        "acme-2.0.tar.gz",
    ]


def test_piwheels_works_whether_or_not_it_is_named(new_finder, index, piwheels, theirs):
    for version in ("1.0", "2.0"):
        index.add(theirs(version))
    piwheels.add(wheel := theirs("1.0", make_wheel, tag=ARM))
    for extra in ((), (piwheels.url,)):
        finder = new_finder(index_url=None, extra_index_url=extra)
        assert offered(finder, prefer_binary=False)[:2] == ["acme-2.0.tar.gz", wheel.name]


@pytest.mark.parametrize("hashes", [None, {}])
def test_a_mirror_is_known_by_a_file_that_it_shares(
    new_finder, index, piwheels, serve, theirs, events, hashes
):
    mirror = serve("html")
    mirror.add(theirs("1.0"), hashes=hashes)
    for version in ("1.0", "2.0"):
        index.add(theirs(version))
    finder = new_finder(index_url=None, extra_index_url=(mirror.url,))
    assert finder.sdist(ACME).url.startswith(mirror.origin)
    assert finder.sdist(Requirement("acme==2.0"), emit=events).url.startswith(index.origin)
    assert "2.0 comes from a public index" in events.of(Noted)[0].message


def page(index, version, meta={}, **keys):  # noqa: B006
    files = [{"url": f"/files/acme-{version}.tar.gz", "hashes": {}}]
    body = json.dumps({"meta": {"api-version": "1.2", **meta}, "files": files, **keys})
    index.mend()
    index.always("/simple/acme/", Reply(200, {"Content-Type": JSON}, body))


def test_indexes_can_declare_that_they_hold_one_project(new_finder, index, serve, fails):
    other, both = serve(), ["acme-2.0.tar.gz", "acme-1.0.tar.gz"]
    here, there = f"{index.url}/acme/", f"{other.url}/acme/"
    page(index, "1.0")
    page(other, "2.0", {"tracks": [here]})
    assert offered(new_finder(extra_index_url=(other.url,))) == both

    html = f'<meta name="pypi:alternate-locations" content="{here}"><a href="/acme-2.0.tar.gz">'
    other.mend()
    other.always("/simple/acme/", Reply(200, {"Content-Type": "text/html"}, html))
    fails(Cause.UNRESOLVABLE, offered, new_finder(extra_index_url=(other.url,)))
    page(index, "1.0", **{"alternate-locations": [there]})
    assert offered(new_finder(extra_index_url=(other.url,))) == both


def test_a_quarantined_project_is_not_taken_from_a_copy(
    new_finder, index, piwheels, ours, theirs, fails
):
    page(index, "", **{"files": [], "project-status": {"status": "quarantined"}})
    piwheels.add(copy := theirs("1.0", make_wheel))
    assert "quarantined" in fails(Cause.NOT_FOUND, offered, new_finder(index_url=None)).message
    assert offered(new_finder(index_url=None, accept=("status",))) == [copy.name]
    private = ours("1.0")
    assert offered(new_finder(index_url=None, find_links=(str(private.parent),))) == [private.name]


def test_a_mistyped_place_of_links_is_refused(new_finder, index, tmp_path):
    for place in (str(tmp_path / "vendr"), f"{index.origin}/vendr.html"):
        with pytest.raises(UsageError, match=r"--find-links: .* does not exist"):
            offered(new_finder(find_links=(place,)))
    coming = tmp_path / "wheelhouse"
    assert offered(new_finder(find_links=(str(coming),), wheel_dir=coming / "target")) == []


@pytest.mark.parametrize("key", ["index-url", "extra-index-url", "find-links"])
@pytest.mark.parametrize("in_a_file", [False, True])
def test_pips_places_are_used_where_builder_was_given_none(
    new_finder, index, piwheels, serve, ours, theirs, events, monkeypatch, tmp_path, key, in_a_file
):
    index.add(theirs("99"))
    private = serve(auth=("me", "hunter2"))
    private.add(mine := ours("1.0"))
    place = mine.parent if key == "find-links" else private.url.replace("//", "//me:hunter2@")
    if in_a_file:
        (tmp_path / "pip.conf").write_text(f"[global]\n{key} =\n  {place}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    else:
        monkeypatch.setenv(f"PIP_{key.upper().replace('-', '_')}", str(place))
    finder = new_finder(index_url=None)
    assert offered(finder) == [mine.name]
    assert bool(index.paths) == (key != "index-url")
    finder.announce(events)
    finder.announce(events)
    (note,) = events.of(Noted)
    assert "--isolated" in note.message and "hunter2" not in note.message
    assert offered(new_finder(index_url=None, isolated=True)) == ["acme-99.tar.gz"]
    assert offered(new_finder()) == ["acme-99.tar.gz"]


def test_piwheels_stays_optional_where_pip_names_it(
    new_finder, index, piwheels, theirs, monkeypatch
):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{piwheels.url}/")
    piwheels.always("*", Reply(503))
    index.add(theirs("1.0"))
    assert offered(new_finder(index_url=None)) == ["acme-1.0.tar.gz"]
