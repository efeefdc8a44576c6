import json

import pytest

from builder.farm.db import catalogue
from builder.farm.db.schema import watches
from tests.support.dists import make_sdist, make_wheel
from tests.support.farm import TARGET
from tests.support.index import JSON, Reply


@pytest.fixture
def release(index, tmp_path):
    return lambda name, version, **facts: index.add(make_sdist(tmp_path, name, version), **facts)


def on_index(farm, project):
    with farm.jobstore.database.read() as connection:
        return {file.version: file.yanked for file in catalogue.listed_files(connection, project)}


@pytest.mark.parametrize(
    ("flags", "versions"),
    [
        ([], ["10"]),
        (["--latest", 2], ["10", "2"]),
        (["--all"], ["10", "2", "1"]),
        (["--since", "2024-02-01"], ["10", "2"]),
        (["--pre"], ["11rc1"]),
    ],
)
def test_which_releases_are_followed(farm, release, flags, versions):
    for month, version in enumerate(("1", "2", "10", "11rc1"), 1):
        release("demo", version, uploaded=f"2024-0{month}-01T08:00:00Z")
    release("demo", "12", yanked=True)
    farm.run("watch", "demo", *flags)
    assert farm.states() == {f"demo=={version}": "queued" for version in versions}


def test_releases_that_need_no_build_or_allow_none_are_skipped(farm, index, release, tmp_path):
    for version in "123":
        release("demo", version)
    release("demo", "5", requires_python=">=3.99")
    index.add(make_wheel(tmp_path, "demo", "2", tag="cp311-cp311-manylinux_2_17_x86_64"))
    index.add(make_wheel(tmp_path, "demo", "3", tag="cp311-abi3-manylinux_2_31_armv7l"))
    index.add(make_wheel(tmp_path, "demo", "4", tag="cp311-cp311-win_amd64"))
    said = farm.run("watch", "demo", "--latest", 3)
    assert f"demo 5 for {TARGET} (it requires Python >=3.99)" in said
    assert f"demo 4 for {TARGET} (it has no sdist)" in said
    assert [spec for spec, state in farm.states().items() if state == "queued"] == ["demo==2"]

    release("demo", "4")
    farm.run("watch", "demo", "--latest", 3, "--always")
    assert list(farm.states().values()) == ["skipped", "queued", "queued", "queued"]


def test_an_unchanged_page_costs_one_conditional_request(farm, index, release):
    release("demo", "1")
    farm.run("watch", "demo")
    assert farm.run("watch", "--now") == ""
    assert [request.status for request in index.requests] == [200, 304]


@pytest.mark.parametrize("kind", ["farm", "postgres_farm"])
def test_yanks_and_removals_reach_the_index_and_can_be_undone(request, kind, index, release):
    farm = request.getfixturevalue(kind)
    for version in "12":
        release("demo", version)
    farm.run("watch", "demo", "--all")
    farm.finish("demo")
    for version in "34":
        release("demo", version)
    farm.run("watch", "--now")

    release("demo", "1", yanked="broken")
    release("demo", "3", yanked=True)
    index.remove("demo-2.tar.gz")
    index.remove("demo-4.tar.gz")
    farm.run("watch", "--now")
    assert on_index(farm, "demo") == {"1": "broken"}
    assert (farm.states()["demo==3"], farm.states()["demo==4"]) == ("skipped", "cancelled")

    for version in "1234":
        release("demo", version)
    farm.run("watch", "--now")
    assert on_index(farm, "demo") == {"1": None, "2": None}
    assert (farm.states()["demo==3"], farm.states()["demo==4"]) == ("queued", "queued")


def test_an_outage_or_another_index_removes_nothing(farm, index, release):
    release("demo", "1")
    farm.run("watch", "demo")
    farm.finish("demo")
    farm.run("watch", "--now", BUILDER_INDEX_URL=f"{index.origin}/other")
    index.always("*", Reply(503))
    farm.run("watch", "--now", "--retries", 0)
    assert on_index(farm, "demo") == {"1": None}
    assert "503" in farm.run("watch")
    assert farm.status()["failing_watches"] == 1


def test_a_watch_with_unusable_flags_does_not_hold_up_the_others(farm, release):
    farm.run("watch", "alpha", "beta")
    with farm.jobstore.database.write() as connection:
        from_later = watches.update().where(watches.c.project == "alpha")
        connection.execute(from_later, {"options": {"newer_flag": True}})
    release("beta", "1")
    farm.run("watch", "--now")
    assert farm.states() == {"beta==1": "queued"}
    assert "unknown key `newer-flag`" in farm.run("watch")


def test_the_watcher_undoes_nothing_that_an_operator_did(farm, release):
    release("demo", "1")
    farm.run("watch", "demo", "--all")
    farm.run("cancel", "demo")
    release("demo", "2")
    farm.run("watch", "--now")
    farm.run("unwatch", "demo")
    release("demo", "3")
    farm.run("watch", "--now")
    assert farm.states() == {"demo==1": "cancelled", "demo==2": "queued"}


@pytest.mark.parametrize(("kind", "form"), [("farm", "html"), ("postgres_farm", "json")])
def test_following_a_whole_index(request, kind, form, index, release):
    farm, index.format = request.getfixturevalue(kind), form
    farm.environment["BUILDER_FARM_FOLLOW_INDEX"] = "yes"
    release("one", "1")
    release("one", "2")
    farm.run("watch", "--now")
    release("two", "1")
    farm.run("watch", "--now")
    assert farm.states() == {"one==2": "queued", "two==1": "queued"}
    farm.run("watch", "--now", BUILDER_FARM_FOLLOW_LATEST="0")
    assert "one==1" in farm.states()


def test_serials_spare_the_pages_of_unchanged_projects(farm, index, release):
    def check(**serials):
        projects = [{"name": name, "_last-serial": serial} for name, serial in serials.items()]
        index.script(
            "/simple/", Reply(200, {"Content-Type": JSON}, json.dumps({"projects": projects}))
        )
        index.requests.clear()
        farm.run("watch", "--now", BUILDER_FARM_FOLLOW_INDEX="1")
        return sorted(index.paths)

    release("one", "1")
    release("two", "1")
    assert check(One=1, two=2) == ["/simple/", "/simple/one/", "/simple/two/"]
    assert check(One=1, two=2) == ["/simple/"]
    assert check(One=1, two=3) == ["/simple/", "/simple/two/"]
    index.remove("one-1.tar.gz")
    assert check(two=3) == ["/simple/", "/simple/one/"]
    assert check(two=3) == ["/simple/"]
    assert farm.states() == {"one==1": "cancelled", "two==1": "queued"}
