"""`add --deps` and `watch --deps`."""

import html
import re
import shlex
from pathlib import Path
from unittest import mock

import httpx
import pytest
import sqlalchemy as sa

from builder.farm.db.schema import releases
from builder.farm.intake import applications, deps
from builder.util.files import sha256_of
from tests.support.dists import make_sdist, make_wheel
from tests.support.farm import TARGET, Proxy, install
from tests.support.index import LoopbackIndex, Reply
from tests.support.locked import Hosts, make_repository, publish_releases
from tests.support.projects import extension_sdist
from tests.support.servers import wait_for

AS_THE_BOARD = shlex.split(
    "--only-binary :all: --python-version 3.11"
    " --platform linux_armv7l --platform manylinux2014_armv7l"
)


@pytest.fixture
def farm(farm, warm_cache):
    farm.environment["BUILDER_CACHE_DIR"] = str(warm_cache)
    return farm


@pytest.fixture
def sdist(index, tmp_path):
    return lambda name, version="1", **facts: index.add(
        make_sdist(tmp_path, name, version), **facts
    )


@pytest.fixture
def wheel(index, tmp_path):
    def add(name, version="1", requires=()):
        index.add(path := make_wheel(tmp_path, name, version, {f"{name}.py": "A = 1"}, requires))
        return path

    return add


def pip_lines(url):
    return re.findall(r"venv/bin/pip install ([^<\n]+)", html.unescape(httpx.get(url).text))


def queued(farm):
    return sorted(spec for spec, state in farm.states().items() if state == "queued")


def test_a_board_installs_an_application_with_no_compiler(farm, index, sdist, wheel, tmp_path):
    wheel("app", requires=["middle[fast]", "hollow", 'absent; os_name == "nt"'])
    sdist("middle")
    index.add(extension_sdist(tmp_path, "leaf", "1"))
    index.add(extension_sdist(tmp_path, "leaf", "2"))
    sdist("hollow")
    foreign = {"hollow.so": Path("/bin/true").read_bytes()}
    index.add(make_wheel(tmp_path, "hollow", "1", foreign, tag="cp311-cp311-manylinux2014_armv7l"))

    assert "Passing over hollow-1-cp311" in farm.run("add", "--deps", "app")
    assert queued(farm) == ["hollow==1", "middle==1"]
    assert "No wheel yet: hollow 1 (queued), middle 1 (queued)." in farm.run("status")
    metadata = "Metadata-Version: 2.1\nName: middle\nVersion: 1\nProvides-Extra: fast\n"
    metadata += 'Requires-Dist: leaf<2; extra == "fast"\n'
    farm.finish(
        "middle", files={"middle-1.dist-info/METADATA": metadata}, apt_dependencies=("libmiddle1",)
    )
    farm.finish("hollow")
    farm.worker("--drain", real=True).finish()
    built = dict.fromkeys(("hollow==1", "leaf==1", "middle==1"), "built")
    assert farm.states() == {"app==1": "skipped", **built}
    assert [each["ready"] for each in farm.status()["applications"]] == [True]

    url = farm.serve()
    ours, theirs = pip_lines(f"{url}/project/app/")
    assert ours.endswith("/simple/middle/ hollow==1 leaf==1 middle==1")
    assert theirs == f"--no-deps --only-binary :all: --index-url {index.url.rstrip('/')}/ app==1"
    (link,) = re.findall(r'href="(/application/\w+)"', httpx.get(f"{url}/queue").text)
    assert pip_lines(url + link) == [ours, theirs]
    page = httpx.get(url + link).text
    assert "python3-venv libmiddle1\n" in page
    assert f"<code>{index.url}" in page
    assert 'href="/project/leaf/?version=%3D%3D1"' in page
    assert link in httpx.get(f"{url}/search?q=App").text

    # A stranger has the same name and version, on an index that the board's pip also uses.
    index.add(
        make_wheel(tmp_path, "middle", "1", {"stranger.py": ""}, tag="cp311-none-linux_armv7l")
    )
    for line in (ours, theirs):
        done = install("pip", index.url, tmp_path / "site", *AS_THE_BOARD, *shlex.split(line))
        assert done.returncode == 0, done.stderr
    modules = {path.name.partition(".")[0] for path in (tmp_path / "site").glob("*.[ps][yo]")}
    assert modules == {"app", "hollow", "leaf", "_leaf", "middle"}


def test_what_only_a_64_bit_kernel_needs_is_built_too(farm, sdist, wheel):
    """A Pi 4 with a 32-bit system says aarch64, and its pip then asks for these."""
    wheel("app", requires=[f'{name}; platform_machine == "aarch64"' for name in ("wide", "absent")])
    sdist("wide")
    farm.run("add", "--deps", "app")
    (application,) = farm.status()["applications"]
    assert (application["ready"], queued(farm)) == (False, ["wide==1"])
    farm.worker("--drain").finish()
    page = f"{farm.serve()}/application/{application['id']}"
    assert pip_lines(page)[0].endswith(" wide==1")
    assert "It requires absent where the kernel says aarch64" in httpx.get(page).text


def test_an_application_stays_ready_until_a_check_says_otherwise(farm, index, sdist, wheel):
    def application():
        (found,) = farm.status()["applications"]
        return found["ready"], [need["state"] for need in found["needs"]]

    wheel("app", requires=["lib"])
    sdist("lib")
    farm.run("watch", "--deps", "app")
    farm.worker("--drain").finish()
    with farm.jobstore.transaction() as transaction:
        applications.note_tick(transaction, "")
    assert application() == (True, [])
    index.always("*", Reply(503))
    farm.run("watch", "--now", "--retries", 0)
    assert application() == (True, [])
    index.mend()

    url = farm.serve()
    page = f"{url}/application/{farm.status()['applications'][0]['id']}"
    sdist("lib", yanked="It eats files.")
    farm.run("watch", "lib")
    assert (application(), pip_lines(page)) == ((False, []), [])
    assert "It eats files." in httpx.get(page).text
    index.remove("lib-1.tar.gz")
    farm.run("watch", "lib")
    assert application() == (False, ["removed"])
    for path in ("/", "/jobs", "/build/1/", "/project/lib/", "/jobs?span=day"):
        assert "badge built" not in httpx.get(url + path).text, path


def test_a_worker_finishes_an_interrupted_command(farm, sdist, wheel, tmp_path, monkeypatch):
    wheel("old")
    sdist("new")
    (wanted := tmp_path / "wanted.txt").write_text("old")
    farm.run("add", "--deps", "-r", wanted)
    wanted.write_text("new")
    monkeypatch.setattr(deps, "resolve", mock.Mock(side_effect=KeyboardInterrupt))
    farm.run("add", "--deps", "-r", wanted, status=130)
    assert not farm.status()["applications"][0]["ready"]
    farm.worker("--drain").finish()
    (application,) = farm.status()["applications"]
    page = f"{farm.serve()}/application/{application['id']}"
    assert [line.split()[-1] for line in pip_lines(page)] == ["new==1"]

    monkeypatch.undo()
    wanted.write_text("new==2")
    farm.run("add", "--deps", "-r", wanted, status=1)
    assert pip_lines(page) == []
    assert "It cannot be installed" in httpx.get(page).text


@pytest.mark.parametrize("is_built", [True, False])
def test_another_sdist_of_one_name_and_version_is_refused(farm, index, tmp_path, is_built):
    index.add(first := make_sdist(tmp_path, "twin", "1"))
    farm.run("add", "twin")
    if is_built:
        farm.finish("twin")
    with LoopbackIndex() as other:
        other.add(
            second := make_sdist(tmp_path / "other", "twin", "1", {"more.py": ""}), yanked="!"
        )
        wanted = tmp_path / "wanted.txt"
        wanted.write_text(f"-i {other.url}\ntwin==1 --hash=sha256:{sha256_of(second)}")
        for flags in ([], ["--deps"]):
            assert "from another sdist" in farm.run("add", *flags, "-r", wanted, status=1)
    assert not any(each["ready"] for each in farm.status()["applications"])
    assert farm.rows(sa.select(releases.c.sdist, releases.c.yanked)) == [(sha256_of(first), None)]
    assert "already" in farm.run("add", "twin")


def test_a_token_in_an_index_is_used_and_never_shown(farm, index, sdist, wheel):
    wheel("app", requires=["lib"])
    sdist("lib")
    with Proxy("/hunter2token") as proxy:
        proxy.upstream = index.origin
        farm.run("add", "--deps", "app", "-i", f"{proxy.url}/simple")
        farm.run("add", "--deps", "app", "absent", "-i", f"{proxy.url}/simple", status=1)
        farm.worker("--drain", real=False).finish()
    url, found = farm.serve(), farm.status()["applications"]
    assert [each["ready"] for each in found] == [True, False]
    paths = ["/queue", "/project/app/", *(f"/application/{each['id']}" for each in found)]
    pages = [httpx.get(url + path).text for path in paths]
    assert "/****/simple/" in pages[1]
    assert "hunter2" not in str([found, pages])


def test_a_watched_application_follows_new_releases_and_yanks(
    postgres_farm, warm_cache, sdist, wheel
):
    farm = postgres_farm
    farm.environment["BUILDER_CACHE_DIR"] = str(warm_cache)
    farm.environment["BUILDER_FARM_SCHEDULE"] = "0 0 1 1 *"
    wheel("app", requires=["lib"])
    sdist("lib")
    farm.run("watch", "--deps", "app<2", "--schedule", "* * * * * *")
    assert "app<2: the run-time tree" in farm.run("watch")
    farm.plan("lib", "requires base")
    sdist("base")
    worker = farm.worker()
    wait_for(lambda: farm.states().get("base==1") == "built")
    wheel("app", "2", requires=["unwanted"])
    sdist("lib", "1", yanked="It crashes.")
    sdist("lib", "2")
    worker.wait_to_say("lib 2 for .*: published")
    worker.popen.terminate()
    worker.finish()
    assert sorted(farm.states()) == ["app==1", "base==1", "lib==1", "lib==2"]
    assert "lib 1 for every target: yanked" in worker.output
    assert "app 1 for" not in worker.output

    farm.run("unwatch", "app")
    assert farm.status()["applications"] == []


def test_a_rule_makes_an_application_of_each_release(farm, sdist, wheel):
    for version in "123":
        wheel("app", version, requires=[f"lib=={version}"])
        sdist("lib", version)
    farm.run("watch", "--deps", "app", "--latest", 2)
    farm.worker("--drain").finish()
    assert sorted(farm.calls) == ["lib==2", "lib==3"]


def test_a_file_is_resolved_for_each_target_with_its_constraints(farm, sdist, tmp_path):
    for name, version in (("lib", "1"), ("lib", "2"), ("small", "1")):
        sdist(name, version)
    (tmp_path / "limits.txt").write_text("lib<2\n")
    wanted = tmp_path / "wanted.txt"
    wanted.write_text('-c limits.txt\nlib\nsmall; platform_machine == "armv7l"\n')
    farm.run("watch", "--deps", "-r", wanted, "--target", TARGET, "--target", "trixie-aarch64")
    assert sorted(farm.run("jobs").split("queued    ")[1:]) == [
        f"lib 1 for {TARGET}\n",
        "lib 1 for trixie-aarch64\n",
        f"small 1 for {TARGET}\n",
    ]
    farm.run("cancel", "small")
    farm.run("watch", "--now")
    assert farm.states()["small==1"] == "cancelled"
    farm.run("unwatch", "-r", wanted)
    assert "No project is watched" in farm.run("watch")


def test_a_lock_gives_exactly_its_packages(farm, index, sdist, wheel, tmp_path):
    locked = {"wheels": wheel("app", requires=["lib>=2", "omitted"])}
    locked["sdist"] = make_sdist(tmp_path, "lib", "1")
    for name, version in (("lib", "1"), ("lib", "2"), ("omitted", "1")):
        sdist(name, version)
    files = {
        key: f'{{url = "{index.origin}/files/{path.name}",'
        f' hashes = {{sha256 = "{sha256_of(path)}"}}}}'
        for key, path in locked.items()
    }
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "pyproject.toml").write_text('[project]\nname = "own"\nversion = "1"\n')
    (tmp_path / "pylock.toml").write_text(
        'lock-version = "1.0"\ncreated-by = "tests"\n'
        f'[[packages]]\nname = "app"\nversion = "1"\nwheels = [{files["wheels"]}]\n'
        f'[[packages]]\nname = "lib"\nversion = "1"\nsdist = {files["sdist"]}\n'
        '[[packages]]\nname = "own"\ndirectory = {path = "own"}\n'
    )
    assert "own is left out" in farm.run("add", "--deps", "-r", tmp_path / "pylock.toml")
    farm.plan("lib", "requires omitted")
    farm.worker("--drain").finish()
    assert farm.states() == {"app==1": "skipped", "lib==1": "built"}
    (application,) = farm.status()["applications"]
    lines = pip_lines(f"{farm.serve()}/application/{application['id']}")
    assert [line.split()[-1] for line in lines] == ["lib==1", "app==1"]


@pytest.mark.parametrize("lock", ["uv/uv.lock", "poetry-2/poetry.lock"])
def test_the_locks_of_uv_and_poetry(farm, index, lock, tmp_path):
    project, name = lock.split("/")
    with LoopbackIndex() as own:
        publish_releases(tmp_path, index, own)
        hosts = Hosts(index, own, make_repository(tmp_path / "tool.git"))
        path = hosts.copy(project, tmp_path / "shop") / name
        assert "lib is left out" in farm.run("add", "--if-needed", "-r", path)
        pins = set(farm.states())
        assert {"base==2.0", "deep==1.0", "private==1.0", "split==1.0"} < pins
        assert "lib is left out" in farm.run("add", "--deps", "-r", path, "--extra", "gui")
        assert set(farm.states()) == {*pins, "screen==1.0"}
        (application,) = farm.status()["applications"]
        assert application["label"] == f"-r shop/{name} --extra gui"
        assert application["ready"]
        farm.run("watch", "-r", path)
        assert "deep: the latest 1" in farm.run("watch")
        farm.run("unwatch", "-r", path)
        assert (farm.status()["applications"], farm.status()["watches"]) == ([], len(pins))
        farm.run("unwatch", "-r", path)
        assert farm.status()["watches"] == 0


def test_what_cannot_be_had_is_reported_and_the_rest_is_queued(farm, index, sdist, wheel):
    sdist("lib")
    wheel("app", requires=["lib", "missing"])
    assert "missing" in farm.run("add", "--deps", "app", status=1)
    assert queued(farm) == ["lib==1"]
    farm.run("add", "--deps", "mistyped", status=1)
    (application,) = farm.status()["applications"]
    assert (application["ready"], "missing" in application["problem"]) == (False, True)
    assert "not resolved" in httpx.get(f"{farm.serve()}/queue").text


def test_workers_resolve_what_an_outage_kept_from_the_operator(farm, index, sdist):
    sdist("lib")
    index.script("/simple/lib/", Reply(503))
    farm.run("add", "--deps", "lib", "--retries", 0, status=3)
    farm.worker("--drain").finish()
    assert farm.states() == {"lib==1": "built"}


def test_a_pages_tree_holds_up_no_drain_and_is_resolved_again_on_request(farm, index, wheel):
    def page():
        farm.worker("--drain", "--retries", 0, BUILDER_FARM_MAX_ATTEMPTS="1000").finish()
        return httpx.get(f"{url}/project/app/").text

    wheel("app", requires=["late"])
    farm.run("watch", "app")
    url = farm.serve()
    assert "It cannot be installed" in page()
    wheel("late")
    farm.run("add", "--if-needed", "app")
    assert " app==1 late==1<" in page()

    wheel("other", requires=["down"])
    index.always("/simple/down/", Reply(503))
    farm.run("watch", "other")
    assert " app==1 late==1<" in page()
