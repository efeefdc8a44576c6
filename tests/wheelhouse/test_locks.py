"""Lock files that go in, and the lock and pins that come out."""

import pytest
import tomli_w

from builder.util.files import sha256_of
from tests.support.dists import make_wheel
from tests.support.index import LoopbackIndex, Reply
from tests.support.locked import Hosts, make_repository, publish_releases
from tests.support.projects import tiny_project, tiny_sdist
from tests.wheelhouse.test_tree import causes, wheels


def locked(path, url=None, **more):
    """A package of a pylock.toml, with one file."""
    name, version = path.name.removesuffix(".tar.gz").split("-")[:2]
    file = {"url": url} if url else {"name": path.name, "path": str(path)}
    file |= {"hashes": {"sha256": sha256_of(path)}, "size": more.pop("size", path.stat().st_size)}
    files = {"wheels": [file]} if path.suffix == ".whl" else {"sdist": file}
    return {"name": name, "version": version, **files, **more}


def write_lock(cli, *packages, **more):
    lock = {"lock-version": "1.0", "created-by": "tests", "packages": list(packages), **more}
    (cli.folder / "pylock.toml").write_text(tomli_w.dumps(lock))


def write_project(folder, name, version, **options):
    folder.mkdir(exist_ok=True)
    for file, text in tiny_project(name, version, **options).items():
        (folder / file).write_text(text)


def test_a_lock_gives_exactly_its_packages_and_says_what_is_unmet(cli, shelf, index, tmp_path):
    shelf.wheel("omitted", "1")
    app = make_wheel(tmp_path, "app", "1", {"app.py": ""}, ["omitted", "bound<2"])
    bound = make_wheel(tmp_path, "bound", "2", {"bound.py": ""})
    unchosen = locked(make_wheel(tmp_path, "lint", "1"), marker="'dev' in dependency_groups")
    with LoopbackIndex() as elsewhere:
        packages = locked(app, elsewhere.add(app)), locked(bound), unchosen
        write_lock(cli, *packages, **{"dependency-groups": ["dev"]})
        ran = cli.run("-r", "pylock.toml", "--deps")
    assert (ran.status, causes(ran), wheels(ran.folder)) == (1, {"app": "bad-wheel"}, ["bound-2"])
    assert "app: It requires omitted; the wheelhouse lacks it." in ran.stderr
    assert '("dev" in dependency_groups)' in ran.stderr
    assert "/simple/omitted/" not in index.paths

    ran = cli.run("-r", "pylock.toml", "omitted", "--deps")
    assert (ran.status, wheels(ran.folder)) == (0, ["app-1", "bound-2", "omitted-1"])
    assert "It requires bound<2; the wheelhouse holds bound 2." in ran.stderr
    assert cli.run("-r", "pylock.toml", "omitted", "--deps", "--strict").status == 1
    clash = cli.run("-r", "pylock.toml", "omitted", "bound==3", "--deps")
    assert "pylock.toml locks bound at 2, and the command line asks for bound==3." in clash.stderr


@pytest.mark.parametrize("deps", ["--deps", "--no-deps"])
def test_a_locks_path_and_size_hold_for_an_sdist(cli, tmp_path, deps):
    sdist = tiny_sdist(tmp_path, "sized", "1")
    good, bad = locked(sdist), locked(sdist, size=7)
    good["sdist"]["path"] = bad["sdist"]["path"] = sdist.rename(tmp_path / "renamed").name
    write_lock(cli, bad)
    ran = cli.run("-r", "pylock.toml", deps)
    assert (ran.status, ran.cause) == (1, "hash-mismatch")
    assert "the lock file says 7" in ran.stderr
    write_lock(cli, good)
    assert cli.run("-r", "pylock.toml", deps).wheel.name == "sized-1-py3-none-any.whl"


def test_a_folder_that_builds_another_project_than_the_lock_says(cli):
    write_project(cli.folder / "lib", "other", "1")
    write_lock(cli, {"name": "lib", "directory": {"path": "lib"}})
    ran = cli.run("-r", "pylock.toml", "--deps")
    assert (ran.status, ran.cause, wheels(ran.folder)) == (1, "identity-mismatch", [])


@pytest.mark.parametrize("path", ["uv/uv.lock", "uv/pyproject.toml", "poetry-2/poetry.lock"])
def test_a_project_takes_nothing_from_a_stranger(cli, index, tmp_path, path):
    with LoopbackIndex() as private:
        publish_releases(tmp_path / "files", index, private)
        hosts = Hosts(index, private, make_repository(tmp_path / "git/tool.git"))
        hosts.copy(path.partition("/")[0], cli.folder / path.partition("/")[0])
        ran = cli.run("-r", path, "--deps", "--extra", "gui,far", "--group", "lint")
    assert ran.status == 0, ran.stderr
    got = {name.partition("-")[0] for name in wheels(ran.folder)}
    assert got >= {"lib", "private", "screen", "checker", "web", "base", "split", "remote", "tool"}
    assert not [name for name in wheels(ran.folder) if name.endswith("-9.0")]


def test_the_lock_and_pins_never_outlive_their_wheels(cli, shelf):
    def current():
        return sorted(path.name for path in (cli.folder / "wheelhouse").glob("p[iy]*"))

    write_project(cli.folder / "mine", "mine", "1")
    assert cli.run("./mine", "--deps").status == 0
    assert cli.run("./mine").status == 0
    assert cli.run("-r", "wheelhouse/pylock.toml", "absent", "--deps").status == 1
    assert current() == ["pins.txt", "pylock.toml"]

    write_project(cli.folder / "mine", "mine", "1", build="files['more.py'] = ''")
    assert cli.run("./mine").status == 0
    assert current() == ["pins.txt.old", "pylock.toml.old"]
    assert cli.run("./mine", "--deps").status == 0
    assert current() == ["pins.txt", "pylock.toml"]
    assert cli.run("./mine", "absent", "--deps").status == 1
    assert current() == ["pins.txt", "pylock.toml"]


def test_a_needless_wheel_stays_if_an_earlier_run_left_it(cli, shelf):
    shelf.sdist("needy", "1")
    shelf.sdist("needy", "2", requires=["lib<1"])
    shelf.wheel("lib", "1")
    earlier = cli.run("needy==2").wheel
    ran = cli.run("needy", "lib==1", "--deps")
    assert "needy==2 turned out not to be needed" in ran.stderr
    assert (ran.status, earlier.exists()) == (0, True)


def test_a_32_bit_wheelhouse_has_what_a_64_bit_kernel_asks_for(cli, shelf, tmp_path):
    wide = "; platform_machine == 'aarch64'"
    shelf.wheel("orm", "1", requires=[f"green{wide}", f"only64{wide}"])
    shelf.sdist("green", "1", requires=["leaf"])
    shelf.wheel("leaf", "1")
    shelf.wheel("only64", "1", tag="cp311-cp311-manylinux2014_aarch64")
    planned = cli.run("orm", "--deps", "--dry-run")
    assert (planned.status, [row["package"] for row in planned.records]) == (0, ["green", "orm"])
    ran = cli.run("orm", "--deps")
    assert (ran.status, wheels(ran.folder)) == (0, ["green-1", "leaf-1", "orm-1"])
    assert "green==1 " in (ran.folder / "pins.txt").read_text()
    assert "requires only64 where the kernel says aarch64; the wheelhouse lacks it" in ran.stderr

    older = make_wheel(tmp_path, "green", "0.5", {"green.py": ""})
    orm = next(ran.folder.glob("orm-*.whl"))
    write_lock(cli, locked(orm), locked(older, marker=wide[2:]))
    assert cli.run("-r", "pylock.toml", "--deps", "-w", "out").status == 0
    assert wheels(cli.folder / "out") == ["green-0.5", "orm-1"]


@pytest.mark.parametrize("deps", ["--deps", "--no-deps"])
def test_a_refused_password_is_not_worth_a_retry(cli, index, deps):
    index.always("/simple/*", Reply(401))
    ran = cli.run("a", deps)
    assert (ran.status, causes(ran)) == (1, {"a": "index-unavailable"})


def test_nor_is_it_for_a_build_requirement(cli, index, shelf):
    shelf.sdist("top", "1", build_requires=["secret"])
    index.always("/simple/secret/", Reply(403))
    ran = cli.run("top")
    assert (ran.status, ran.cause) == (1, "index-unavailable")
