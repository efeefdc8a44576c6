"""A lock that a team commits: made again, updated on purpose, compared and explained."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from builder.util.files import sha256_of
from tests.sources.test_git import serve  # noqa: F401
from tests.support.locked import commit
from tests.support.projects import extension_sdist, tiny_project
from tests.support.wheelhouse import on_the_board
from tests.wheelhouse.test_locks import write_project
from tests.wheelhouse.test_tree import wheels

RELEASED_LOCK = """\
# Written by builder for bookworm-armv7l.
lock-version = "1.0"
requires-python = "==3.11.*"
created-by = "builder"

[[packages]]
name = "old"
version = "1"
sdist = {{name = "old-1.tar.gz", url = "{url}", hashes = {{sha256 = "{sdist}"}}}}
wheels = [{{name = "{name}", path = "{name}", size = {size}, hashes = {{sha256 = "{wheel}"}}}}]

[packages.tool.builder]
built = true

[[packages]]
name = "lib"
version = "1"
wheels = [{{path = "lib-1-py3-none-any.whl", size = 1, hashes = {{sha256 = "{lib}"}}}}]

[tool.builder]
target = "bookworm-armv7l"
apt = ["libyaml-0-2"]
"""


def hashes(folder):
    return {path.name: sha256_of(path) for path in folder.glob("*.whl")}


def commands(ran):
    label = "on the board: "
    return [line.removeprefix(label) for line in ran.stdout.splitlines() if line.startswith(label)]


def forget(cli, tmp_path, folder):
    """Give `cli` a cache that has only the target, and none of the author's recipes."""
    warm, cache = Path(cli.environment["BUILDER_CACHE_DIR"]), tmp_path / "colleague"
    for name in ("files", "trees", "locks", "runs", "notes/targets", "notes/locks"):
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).symlink_to((warm / name).resolve())
    for marker in filter(Path.is_file, warm.iterdir()):
        shutil.copy(marker, cache)
    for sha256 in hashes(folder).values():
        (cache / "files" / sha256[:2] / sha256).unlink()
    shutil.rmtree(cli.config, ignore_errors=True)
    cli.environment["BUILDER_CACHE_DIR"] = str(cache)


def test_a_team_commits_the_lock_updates_one_package_and_the_board_follows(
    cli, shelf, tmp_path, warm_cache
):
    mark = f"# {tmp_path}\n"
    shelf.wheel("app", "1", mark, requires=["fast", "lib", "idle"])
    shelf.wheel("lib", "1", mark, requires=["dropped"])
    shelf.wheel("dropped", "1", mark)
    shelf.wheel("idle", "1", mark)
    shelf.sdist("tool", "1", build=f"files['tool.py'] = {mark!r}")
    options = {"flags": "$(echo -DVALUE=$LEVEL)", "expression": "VALUE", "build_requires": ["tool"]}
    shelf.add(extension_sdist(shelf.folder, "fast", "1", includes=f"// {mark}", **options))
    cli.write_config("recipes/fast.toml", 'runtime-apt = ["libyaml-0-2"]')
    made = cli("run", "app", "--deps", "--env", "LEVEL=1")
    assert made.status == 0, made.stderr
    lock, first = (made.folder / "pylock.toml").read_text(), hashes(made.folder)
    assert str(tmp_path) not in lock
    old = shutil.copytree(made.folder, tmp_path / "old")

    # A colleague has only the lock, and newer releases have come out.
    shelf.wheel("lib", "2")
    shelf.wheel("idle", "2")
    shelf.sdist("tool", "2", build="sys.exit(1)")
    forget(cli, tmp_path, made.folder)
    for path in set(made.folder.iterdir()) - {made.folder / "pylock.toml"}:
        path.unlink()
    again = cli("run", "-r", "wheelhouse/pylock.toml", "--deps")
    assert again.status == 0, again.stderr
    assert (hashes(again.folder), commands(again)) == (first, commands(made))
    assert "sudo apt install libyaml-0-2" in commands(again) and "changes: none" in again.stdout
    assert (again.folder / "pylock.toml").read_text() == lock
    records = (f / "fast-1-bookworm-armv7l.record.json" for f in (old, again.folder))
    assert len({json.loads(path.read_text())["inputs_digest"] for path in records}) == 1
    assert cli("verify", "wheelhouse", "--no-rebuild").status == 0

    clash = cli("run", "-r", "wheelhouse/pylock.toml", "lib==2", "--deps")
    assert clash.status == 1
    assert "wheelhouse/pylock.toml locks lib at 1, and the command line asks for" in clash.stderr

    update = ("run", "-r", "wheelhouse/pylock.toml", "--deps", "--upgrade-package", "lib")
    planned = cli(*update, "--dry-run").stdout
    assert "would be changed: lib 1 -> 2" in planned and "would be removed: dropped 1" in planned
    updated = cli(*update)
    assert wheels(updated.folder) == ["app-1", "fast-1", "idle-1", "lib-2"]
    assert "removed: dropped 1\nchanged: lib 1 -> 2\n" in updated.stdout

    # A hotfix keeps its version.
    fix = ("--env", "LEVEL=2", "--build-constraint", cli.write_config("tools.txt", "tool<2"))
    fixed = cli("run", "app", "--deps", *fix, "-w", fixed_in := tmp_path / "wheelhouse")
    assert wheels(fixed_in) == ["app-1", "fast-1", "idle-1", "lib-2"]
    assert "Keeping the versions in" in fixed.stderr
    differences = json.loads(cli("diff", "old/pylock.toml", "wheelhouse", "--json").stdout)
    assert [(each["name"], each["kind"]) for each in differences["packages"]] == [
        ("dropped", "removed"),
        ("fast", "changed"),
        ("lib", "changed"),
    ]
    assert "the environment: LEVEL" in differences["packages"][1]["causes"]
    assert [each["name"] for each in differences["debian_packages"]] == ["libyaml-0-2"]

    check = "cd venv/lib/*/site-packages && echo *.py && ../../../bin/python -c "
    check += "'import _fast; print(_fast.value)'"
    status, output = on_the_board(warm_cache, old, fixed_in, [*commands(fixed), check])
    assert (status, output[-2:]) == (0, ["app.py fast.py idle.py lib.py", "2"]), output


def test_versions_stay_until_they_are_freed_or_must_move(cli, shelf):
    shelf.wheel("app", "1", requires=["lib", "base", "capped<2"])
    for name in ("lib", "base", "capped", "other"):
        shelf.wheel(name, "1")
    assert cli("run", "app", "other", "--deps").status == 0
    shelf.wheel("lib", "2", requires=["base>=2"])
    for name in ("base", "capped", "other"):
        shelf.wheel(name, "2")

    def run(*flags):
        ran = cli("run", "app", "other", "--deps", *flags)
        return ran, " ".join(wheels(ran.folder))

    assert run()[1] == "app-1 base-1 capped-1 lib-1 other-1"
    ran, held = run("-P", "LIB", "-P", "capped")
    assert held == "app-1 base-2 capped-1 lib-2 other-1"
    assert "capped stays at 1: app requires capped<2." in ran.stderr
    assert run("-P", "lib==1")[1] == "app-1 base-2 capped-1 lib-1 other-1"
    ran, _ = run("-P", "lbi")
    assert (ran.status, "Did you mean lib?" in ran.stderr) == (2, True)
    pulled = shutil.copytree(cli.folder / "wheelhouse", cli.folder / "pulled")
    assert run("--upgrade")[1] == "app-1 base-2 capped-1 lib-2 other-2"

    # git brings another lock, and the wheels of the earlier one go.
    shutil.copy(cli.folder / "wheelhouse/pylock.toml", pulled)
    assert cli("run", "-r", "pulled/pylock.toml", "--deps", "-w", "pulled").status == 0
    assert wheels(pulled) == wheels(cli.folder / "wheelhouse")

    assert cli("tree", "wheelhouse").stdout.splitlines() == [
        "app 1",
        "  base 2",
        "  capped 1 (required as capped<2)",
        "  lib 2",
        "    base 2 (required as base>=2)",
        "other 2",
    ]
    (base,) = json.loads(cli("tree", "wheelhouse/pylock.toml", "base", "--json").stdout)
    askers = [(each["name"], each["requirement"], each["requested"]) for each in base["branches"]]
    assert askers == [("app", "base", True), ("lib", "base>=2", False)]


def test_a_project_folder_is_built_again_unless_its_wheel_would_differ(cli, shelf, tmp_path):
    shelf.wheel("lib", "1")
    build = f"files['mine.py'] = open('code.py').read() + '# {tmp_path}'"
    options = {"requires": ["lib; extra == 'x'"], "build": build, "files": {"code.py": ""}}
    write_project(project := cli.folder / "mine", "mine", "1", **options)
    made = cli("run", "./mine[x]", "--deps", "--accept", "extra")
    first = hashes(made.folder)
    lock = shutil.move(made.folder / "pylock.toml", project)
    source = json.loads(next(made.folder.glob("mine*.json")).read_text())["source"]["sha256"]
    forget(cli, tmp_path, made.folder)
    (tmp_path / "colleague/files" / source[:2] / source).unlink()

    (project / "code.py").write_text("EDITED = True\n")
    edited = cli("run", "-r", lock, "--deps", "-w", "copy")
    assert (edited.status, "its source has changed" in edited.stderr) == (1, True)
    (project / "code.py").write_text("")
    assert cli("run", "-r", lock, "--deps", "-w", "copy").status == 0
    assert hashes(tmp_path / "copy") == first
    assert (tmp_path / "copy/pylock.toml").read_text() == Path(lock).read_text()

    (project / "code.py").write_text("EDITED = True\n")
    freed = cli("run", "-r", lock, "--deps", "-w", "copy", "-P", "mine", "--accept", "extra")
    assert "changed: mine 1: the source" in freed.stdout, freed.stderr


def test_a_lock_names_its_target_and_installers_take_it(cli, shelf, tmp_path):
    shelf.wheel("lib", "1")
    shelf.sdist("app", "1", requires=["lib"])
    made = cli("run", "app", "--deps")
    text = (made.folder / "pylock.toml").read_text()
    shutil.rmtree(shelf.folder)
    uv = [Path(sys.executable).with_name("uv"), "pip", "install", "--offline", "--no-cache"]
    pip = [sys.executable, "-m", "pip", "install", "--no-index"]
    # The installers run on the host, which the lock is not for.
    data = tomllib.loads(text)
    marker = json.dumps(data["environments"][0])
    anywhere = text.replace(marker, "\"os_name == 'posix'\"").replace("==3.11.*", ">=3")
    (made.folder / "pylock.host.toml").write_text(anywhere)
    for name, command in {"uv": [*uv, "--python", sys.executable], "pip": pip}.items():
        place = ["--target", tmp_path / name, "-r", made.folder / "pylock.host.toml"]
        subprocess.run([*command, *place], check=True, capture_output=True)
        assert sorted(path.name for path in (tmp_path / name).glob("*.py")) == ["app.py", "lib.py"]

    (tmp_path / "pylock.toml").write_text(text.replace("bookworm-armv7l", "shed"))
    ran = cli("run", "-r", "pylock.toml", "--deps")
    assert (ran.status, "is for the target shed" in ran.stderr) == (2, True)


def test_a_lock_of_the_last_release_still_gives_its_wheel_and_its_apt_line(cli, shelf, index):
    sdist = shelf.sdist("old", "1").partition(":")[2]
    built = cli.run("old", "-w", "built").record
    wheel, url = built["wheel"], built["source"]["url"]
    facts = {
        "lib": shelf.wheel("lib", "1").partition(":")[2],
        "name": wheel["filename"],
        "size": wheel["size"],
        "wheel": wheel["sha256"],
    }
    (cli.folder / "pylock.toml").write_text(RELEASED_LOCK.format(url=url, sdist=sdist, **facts))
    ran = cli("run", "-r", "pylock.toml", "--deps")
    assert sorted(hashes(ran.folder).items()) == [
        ("lib-1-py3-none-any.whl", facts["lib"]),
        (wheel["filename"], wheel["sha256"]),
    ]
    assert "sudo apt install libyaml-0-2" in commands(ran)
    assert cli("verify", "wheelhouse", "--no-rebuild").status == 0
    assert cli("diff", "pylock.toml", "wheelhouse").stdout == "changes: none\n"


def test_a_private_lock_is_not_upgraded_from_the_default_indexes(cli, shelf):
    shelf.wheel("private", "1")
    assert cli("run", "private", "--deps").status == 0
    del cli.environment["BUILDER_INDEX_URL"]
    ran = cli(
        "run", "-r", "wheelhouse/pylock.toml", "--deps", "--upgrade", "--offline", "--isolated"
    )
    assert (ran.status, "indexes or folders of its own" in ran.stderr) == (2, True)


def test_a_branch_stays_at_its_commit(cli, serve, tmp_path):  # noqa: F811
    commit(work := tmp_path / "tool", tiny_project("tool", "1"))
    spec = f"tool @ {serve(work)}@main"
    assert wheels(cli("run", spec, "--deps").folder) == ["tool-1"]
    commit(work, tiny_project("tool", "2"))
    serve(work)
    assert wheels(cli("run", spec, "--deps").folder) == ["tool-1"]
    assert wheels(cli("run", spec, "--deps", "-P", "tool").folder) == ["tool-2"]


@pytest.mark.parametrize("damage", ["<<<<<<< ours\n", "[[packages]]\nname = 'a'\n"])
def test_a_damaged_lock_is_named_and_not_replaced(cli, shelf, damage):
    shelf.wheel("lib", "1")
    lock = cli("run", "lib", "--deps").folder / "pylock.toml"
    lock.write_text(text := lock.read_text() + damage)
    ran = cli("run", "lib", "--deps")
    assert (ran.status, "wheelhouse/pylock.toml is not" in ran.stderr) == (2, True)
    assert lock.read_text() == text
    assert cli("run", "lib", "--deps", "--upgrade").status == 0
