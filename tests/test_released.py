"""What released builders wrote, and what they offered, works with this code.

A new build need not have an old one's bytes. An old record must verify, unless a mended fault had
reached its wheel, and a break must be in the changelog.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from builder.index.addresses import default_mirror
from builder.records.revision import REVISION
from tests.pipeline.test_manylinux import TOOLS
from tests.support.cli import Cli
from tests.support.dists import make_wheel
from tests.support.farm import TARGET, Farm
from tests.support.keys import make_keys
from tests.support.locked import commit
from tests.support.projects import extension_sdist, tiny_project, tiny_sdist
from tests.support.release import FIRST, LATEST, install_release

CHANGELOG = Path(__file__).parents[1] / "CHANGELOG.md"
RECIPE = """\
package = "pure"
versions = ">=1"
targets = ["board"]
environment = {FLAVOUR = "from the recipe"}
config-settings = {speed = ["high", "higher"]}
"""
TELLS = "files['seen'] = repr([os.environ.get('FLAVOUR'), config_settings, os.uname().nodename])"
NEEDS_YAML = {
    "includes": "#include <yaml.h>",
    "expression": "yaml_get_version_string()",
    "flags": "-lyaml",
}
PROJECT_SETTINGS = """
[project]
name = "app"
version = "1"
dependencies = ["lib"]

[tool.builder]
deps = true
test-command = "python -c 'import app, lib'"
"""
ROUTES = (
    *("/", "/search?q=pure", "/queue", "/stats", "/project/pure/", "/build/1/", "/metrics"),
    *("/project/pure/json", "/build/1/log.txt", "/build/1/record.json", f"/{TARGET}/simple/"),
)

each_release = pytest.mark.parametrize("release", [FIRST, LATEST], indirect=True)


@pytest.fixture(scope="module")
def release(request, tmp_path_factory):
    """The variables under which `builder` is a released one."""
    site = install_release(getattr(request, "param", LATEST), tmp_path_factory.mktemp("release"))
    # The first would ask mmdebstrap for the mirror. -P keeps this checkout off the path.
    return {
        "PYTHONPATH": str(site),
        "PYTHONSAFEPATH": "1",
        "BUILDER_DEBIAN_MIRROR": default_mirror(),
    }


@pytest.fixture
def cli(tmp_path, own_cache, index):
    return Cli(tmp_path, own_cache, index)


def verifies(cli, *arguments):
    ran = cli("verify", *arguments)
    assert ran.status == 0, ran.stdout + ran.stderr


@each_release
def test_its_flags_and_public_names_remain_unless_the_changelog_says(release):
    def surface(variables):
        command = [sys.executable, Path(__file__).parent / "support/surface.py"]
        return set(
            subprocess.check_output(command, env=os.environ | variables, text=True).splitlines()
        )

    def is_listed(lost):
        words = re.fullmatch(r"builder ([\w ]+) (-\S+) \(\w+\)", lost)
        names = words.groups() if words else [lost]
        return any(all(f"`{name}`" in entry for name in names) for entry in entries)

    entries = re.split(r"\n *- ", CHANGELOG.read_text())
    old, new = surface(release), surface({})
    assert "builder run --deps (switch)" in old
    assert "builder run --accept (value)" in new - old
    assert not is_listed("builder run --deps (switch)")
    assert sorted(lost for lost in old - new if not is_listed(lost)) == []


@each_release
def test_its_records_verify_and_its_files_mean_the_same(release, tmp_path, cli, index):
    index.add(tiny_sdist(tmp_path, "pure", "1", build=TELLS))
    index.add(extension_sdist(tmp_path, "compiled", "1", build_requires=["pure"]))
    index.add(extension_sdist(tmp_path, "repaired", "1", **NEEDS_YAML))
    targets = Path(release["PYTHONPATH"]).parent / "source/configs/targets"
    cli.write_config("targets/board.toml", (targets / f"{TARGET}.toml").read_text())
    cli.write_config("recipes/pure.toml", RECIPE)
    cli.write_config("settings.toml", 'target = ["board"]\nwheel-dir = "wheelhouse"\njobs = 2\n')

    old = {name: cli.run(f"{name}==1", env=release) for name in ("pure", "compiled", "repaired")}
    seen = old["pure"].member("seen")
    assert "revision" not in old["pure"].record
    assert "from the recipe" in seen
    assert old["compiled"].record["build_requirements"][0]["record"]
    assert old["repaired"].record["repairs"]
    assert cli("export", old["compiled"].record_file, "-o", "old.tar", env=release).status == 0

    verifies(cli, old["pure"].record_file)
    verifies(cli, old["repaired"].record_file)
    verifies(cli, "old.tar", "--offline")
    new = cli.run("pure==1")
    assert (new.member("seen"), new.record["revision"]) == (seen, REVISION)


def test_its_armv6_manylinux_and_git_records_verify(release, tmp_path, cli, index, mirror):
    mirror(*TOOLS)
    index.add(extension_sdist(tmp_path, "small", "1"))
    index.add(extension_sdist(tmp_path, "linked", "1", **NEEDS_YAML))
    head = commit(repository := tmp_path / "repository", tiny_project("tracked", "1"))

    small = cli.run("small==1", "--target", "bookworm-armv6l", env=release)
    linked = cli.run("linked==1", "--manylinux", "--apt", "libyaml-dev", env=release)
    tracked = cli.run(f"tracked @ git+{repository.as_uri()}", env=release)

    assert small.record["wheel"]["aliases"]
    assert "manylinux" in linked.wheel.name
    assert tracked.record["source"]["commit"] == head
    for ran in (small, linked, tracked):
        verifies(cli, ran.record_file)


def test_a_record_that_a_mended_fault_had_reached_says_so(release, cli, publish):
    ours = "open(sys.modules['sitecustomize'].__file__).read()"
    publish("frozen", build=f"files['frozen/sitecustomize.py'] = {ours}")
    old = cli.run("frozen==1.0", env=release)
    ran = cli("verify", old.record_file)
    said = ran.stdout + ran.stderr
    assert ran.status == 1
    assert f"builder {old.record['host']['builder']} made this record, at revision 0" in said
    assert "copied Python's own modules" in said


def test_its_signed_wheelhouse_and_the_settings_of_a_project(release, tmp_path, cli, index):
    index.add(make_wheel(tmp_path, "lib", "1", {"lib.py": ""}))
    (project := tmp_path / "app").mkdir()
    for name, text in tiny_project("app", "1", requires=["lib"]).items():
        (project / name).write_text(text + PROJECT_SETTINGS * (name == "pyproject.toml"))
    private, public = make_keys(tmp_path)
    request = ("./app", "-r", "app/pyproject.toml")
    old = cli.run(*request, "--sign-key", private, env=release)
    assert old.record["test"]["status"] == 0
    assert cli("export", "wheelhouse", "-o", "old.tar", env=release).status == 0

    verifies(cli, "wheelhouse", "--key", public, "--no-rebuild")
    verifies(cli, "old.tar", "--key", public, "--offline")
    bill = json.loads(cli("sbom", "wheelhouse").stdout)
    assert "lib" in {each["name"] for each in bill["components"]}
    assert cli("shell", "wheelhouse", "--", "python -c 'import app, lib'").status == 0
    copy = cli("run", "-r", "wheelhouse/pylock.toml", "--deps", "-w", "copy")
    assert copy.status == 0, copy.stderr
    assert (tmp_path / "copy" / old.wheel.name).read_bytes() == old.wheel.read_bytes()
    again = cli.run(*request)
    assert (again.status, again.record["test"]["installed"]) == (0, ["app==1", "lib==1"])


@each_release
def test_its_farm_serves_the_same_files_and_verifies(release, tmp_path, own_cache, index):
    index.add(tiny_sdist(tmp_path, "pure", "1"))

    def served(url):
        page = f"{url}/{TARGET}/simple/pure/"
        files = httpx.get(page, headers={"Accept": "application/vnd.pypi.simple.v1+json"}).json()
        assert {httpx.get(url + route).status_code for route in ROUTES} == {200}
        paths = [page + each["url"] for each in files["files"]]
        paths += (f"{url}/build/1/{name}" for name in ("log.txt", "record.json"))
        return [httpx.get(path).content for path in paths]

    with Farm(tmp_path / "farm", index.url) as farm:
        farm.environment["BUILDER_CACHE_DIR"] = str(own_cache)
        farm.start("add", "pure", real=True, **release).finish()
        farm.worker("--drain", real=True, **release).finish()
        old_server = farm.start("serve", "--port", 0, real=True, **release)
        before = served(old_server.url)
        old_server.kill()

        assert (len(before), served(farm.serve())) == (3, before)
        farm.run("verify", "pure")
        farm.worker("--drain", real=True).finish()
        assert farm.status()["verifications"]["reproduced"] == 1
