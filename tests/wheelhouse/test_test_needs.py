"""What only the test command needs: groups, the lock's versions, Debian packages, and a shell."""

import tomllib

import pytest
import tomli_w

from builder.util.files import sha256_of
from tests.support.dists import make_wheel
from tests.support.index import LoopbackIndex
from tests.wheelhouse.test_locks import write_project
from tests.wheelhouse.test_tree import wheels

SHOW = "ls /venv/lib/python3.11/site-packages | sed -n 's/.dist-info//p' | xargs"
PYPROJECT = {
    "project": {"name": "app", "version": "1", "dependencies": ["lib"]},
    "dependency-groups": {"tests": ["runner"], "old": ["runner<1"]},
    "tool": {"uv": {"package": False}},
}


@pytest.fixture
def project(cli, shelf):
    """A uv project with two groups that conflict. Its index is not the one that builder is given.

    That one has a newer release of each.
    """
    for name in ("lib", "runner", "plug"):
        shelf.wheel(name, "2")
    shelf.wheel("addon", "1", requires=["runner"])
    with LoopbackIndex() as private:

        def package(name, version, *requires):
            path = make_wheel(cli.folder / "dist", name, version, {f"{name}.py": ""}, requires)
            return {
                "name": name,
                "version": version,
                "source": {"registry": private.url},
                "dependencies": [{"name": each} for each in requires],
                "wheels": [{"url": private.add(path), "hash": f"sha256:{sha256_of(path)}"}],
            }

        groups = {"tests": "1", "old": "0.9"}
        app = {"name": "app", "version": "1", "source": {"virtual": "."}}
        app["dependencies"] = [{"name": "lib"}]
        app["dev-dependencies"] = {g: [{"name": "runner", "version": v}] for g, v in groups.items()}
        packages = [app, package("lib", "1"), package("plug", "1")]
        packages += [package("runner", "1", "plug"), package("runner", "0.9")]
        conflicts = [[{"package": "app", "group": group} for group in groups]]
        lock = {"version": 1, "conflicts": conflicts, "package": packages}
        (cli.folder / "uv.lock").write_text(tomli_w.dumps(lock))
        (cli.folder / "pyproject.toml").write_text(tomli_w.dumps(PYPROJECT))
        yield


@pytest.mark.parametrize(
    ("flags", "installed"),
    [
        ("--test-group tests", "lib-1 plug-1 runner-1"),
        ("--test-requires addon", "addon-1 lib-1 plug-1 runner-1"),
        ("--test-requires runner<1", "lib-1 runner-0.9"),
    ],
)
def test_the_test_gets_the_locks_versions_and_the_folder_does_not(cli, project, flags, installed):
    ran = cli("run", "-r", "uv.lock", "--deps", "--test-command", SHOW, *flags.split())
    assert (ran.status, wheels(ran.folder)) == (0, ["lib-1"]), ran.stderr
    assert (ran.folder / "test-bookworm-armv7l.log").read_text().splitlines()[1] == installed


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--test-group tests", "--test-group needs a --test-command"),
        ("--test-apt git", "--test-apt needs a --test-command"),
        ("--test-command true --test-group test", "Did you mean tests?"),
        ("--test-command true --test-requires plug>=2", "uv.lock locks plug at 1"),
        ("--test-command true --test-apt ?essential", "is not a Debian package's name"),
        ("--test-command true --test-apt no-such", "--test-apt: Unable to locate package no-such"),
    ],
)
def test_a_slip_is_named_before_any_work(cli, project, flags, words):
    ran = cli("run", "-r", "uv.lock", "--deps", *flags.split())
    assert (ran.status, words in ran.stderr, wheels(ran.folder)) == (2, True, []), ran.stderr


def test_a_shell_repeats_the_failed_test_although_the_folder_keeps_its_old_wheels(cli, shelf):
    shelf.wheel("runner", "1")
    write_project(project := cli.folder / "app", "app", "1")
    assert cli("run", "./app", "--deps").status == 0
    write_project(project, "app", "2")
    with (project / "pyproject.toml").open("a") as file:
        file.write('[dependency-groups]\ntests = ["runner"]\n')
    (project / "check.sh").write_text(f"{SHOW}; pwd; ls /usr/lib/*/libyaml-0.so.2; exit 5")
    command = "sh {project}/check.sh"
    needs = ("--test-group", "tests", "--test-apt", "libyaml-0-2")

    ran = cli("run", "./app", "--deps", "--test-command", command, *needs)

    assert (ran.status, wheels(ran.folder)) == (1, ["app-1"]), ran.stderr
    said = (ran.folder / "test-bookworm-armv7l.failed.log").read_text().splitlines()[1:]
    assert said == ["app-2 runner-1", "/build/test", "/usr/lib/arm-linux-gnueabihf/libyaml-0.so.2"]
    again = cli("shell", "wheelhouse", "--", command)
    assert (again.status, again.stdout.splitlines()) == (5, said)

    assert cli("run", "./app", "--deps", "--test-command", "true", *needs).status == 0
    lock = tomllib.loads((ran.folder / "pylock.toml").read_text())["tool"]["builder"]
    assert (lock["apt"], lock["test"]["groups"]) == ([], ["tests"])
    assert cli("shell", "wheelhouse", "--", SHOW).stdout == "app-2\n"
