"""Before the board: a dry run, the test command, a shell, and the board's Debian packages."""

import hashlib
import json
import re
import tomllib

from tests.wheelhouse.test_locks import write_project
from tests.wheelhouse.test_tree import wheels

CHECK = """\
import os, platform, shutil, app, lib
assert platform.machine() == "armv7l" and not shutil.which("gcc")
assert app.__file__.startswith("/venv/")
open(__file__ + ".written", "w")
print("all is well")
"""


def test_a_project_with_its_own_settings_is_tested_and_can_be_entered(cli, shelf):
    shelf.wheel("lib", "1")
    code = "import runpy, sys\ndef main(): runpy.run_path(sys.argv[1])"
    shelf.wheel("runner", "1", code, entry_points={"console_scripts": {"runner": "runner:main"}})
    write_project(project := cli.folder / "app", "app", "1", requires=["lib"])
    (project / "check.py").write_text(CHECK)
    with (project / "pyproject.toml").open("a") as file:
        file.write(
            '[project]\nname = "app"\n[tool.builder]\ndeps = true\nwheel-dir = "../wheelhouse"\n'
            'test-requires = ["runner"]\ntest-command = "runner {project}/check.py"\n'
        )

    ran = cli.run("./app", "-r", "app/pyproject.toml")

    assert (ran.status, wheels(ran.folder)) == (0, ["app-1", "lib-1"]), ran.stderr
    test = ran.record["test"]
    assert (test["command"], test["lines"]) == ("runner {project}/check.py", ["all is well"])
    assert (test["status"], test["installed"]) == (0, ["app==1", "lib==1", "runner==1"])
    assert json.loads(ran.record_file.read_text()) == ran.record
    lock = tomllib.loads((ran.folder / "pylock.toml").read_text())
    assert lock["tool"]["builder"]["test"]["status"] == 0
    assert not list(project.glob("*.written"))

    entered = cli("shell", "wheelhouse", "--", "python", "-c", "import app, lib; exit(7)")
    assert (entered.status, entered.stdout, entered.stderr) == (7, "", "")


def test_a_failed_test_of_one_package(cli, shelf):
    shelf.wheel("lib", "1", "print('lib is here')")
    shelf.sdist("one", "1", requires=["lib"])
    ran = cli.run("one", "--test-command", "ls {project}; python -c 'import lib'; exit 5")
    assert (ran.status, ran.record["test"]["status"], wheels(ran.folder)) == (1, 5, ["one-1"])
    assert "| backend.py\n" in ran.stderr and "| lib is here\n" in ran.stderr
    assert cli("shell", "wheelhouse", "--", "python -m one && uname -m").stdout == "armv7l\n"

    lacking = cli.run("one", "--test-command", "true", "--test-requires", "absent")
    assert (lacking.status, "The test needs absent." in lacking.stderr) == (1, True)


def test_a_dry_run_builds_nothing_and_says_what_it_cannot_know(cli, shelf):
    shelf.wheel("app", "1", requires=["known", "opaque", "absent"])
    shelf.sdist("known", "1", requires=["leaf"])
    shelf.sdist("opaque", "1", build="sys.exit('built')")
    shelf.wheel("leaf", "1")
    cli.run("known", "-w", "earlier")
    ran = cli.run("app", "--deps", "--dry-run")
    assert {row["package"]: (row["action"], row["note"]) for row in ran.records} == {
        "absent": ("fail", "not-found"),
        "app": ("take", ""),
        "known": ("reuse", ""),
        "leaf": ("take", ""),
        "opaque": ("build", "only a build tells what it requires"),
    }
    assert (ran.status, ran.folder.exists()) == (1, False)


def test_debs_has_what_a_minimal_system_lacks(cli, shelf):
    shelf.wheel("app", "1")
    cli.write_config("recipes/app.toml", 'runtime-apt = ["libyaml-0-2"]')
    (debs := cli.folder / "wheelhouse/debs").mkdir(parents=True)
    empty = hashlib.sha256().hexdigest()
    (debs / "Packages").write_text(
        "Package: python3-venv\nVersion: 1\nArchitecture: armhf\n"
        f"Filename: ./earlier.deb\nSize: 0\nSHA256: {empty}\n"
    )
    for name in ("earlier.deb", "mine.deb"):
        (debs / name).touch()

    ran = cli("run", "app", "--deps", "--with-debs")

    listed = re.findall(r"Filename: \./(.*)", (debs / "Packages").read_text())
    assert {path.name for path in debs.glob("*.deb")} == {*listed, "mine.deb"}
    names = {name.partition("_")[0] for name in listed}
    assert names >= {"libyaml-0-2", "python3", "python3-venv"}
    assert names.isdisjoint({"libc6", "apt", "perl"})
    assert "--with-source ./wheelhouse/debs/Packages" in ran.stdout
