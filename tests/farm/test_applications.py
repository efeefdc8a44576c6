"""`add --deps` and `watch --deps`."""

import html
import re
import shlex
from pathlib import Path

import httpx
import pytest

from builder.farm.db import applications
from builder.util.files import sha256_of
from tests.support.dists import make_sdist, make_wheel
from tests.support.farm import TARGET, install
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
    first, second = pip_lines(f"{url}/project/app/")
    assert first.endswith("/simple/ hollow==1")
    (link,) = re.findall(r'href="(/application/\w+)"', httpx.get(f"{url}/queue").text)
    assert pip_lines(url + link) == [first, f"{second} hollow==1 leaf==1 middle==1"]
    assert "python3-venv libmiddle1\n" in httpx.get(url + link).text
    for number, line in enumerate((first, second)):
        done = install("pip", index.url, tmp_path / f"{number}", *AS_THE_BOARD, *shlex.split(line))
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "0" / "hollow.py").exists()
    assert (tmp_path / "1" / "_leaf.cpython-311-arm-linux-gnueabihf.so").exists()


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
    (line,) = pip_lines(f"{farm.serve()}/application/{application['id']}")
    assert line.endswith("/simple/ --no-deps app==1 lib==1")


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
    assert applications.claim(farm.jobstore.database, ["trixie-aarch64"], "other/0") is None
    wait_for(lambda: applications.claim(farm.jobstore.database, [TARGET], "dead/0"))
    farm.worker("--drain").finish()
    assert farm.states() == {"lib==1": "built"}
