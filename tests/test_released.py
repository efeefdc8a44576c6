"""What the released builder wrote, and what it offered, works with this code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from builder.index.addresses import default_mirror
from tests.support.cli import Cli
from tests.support.farm import TARGET, Farm
from tests.support.projects import extension_sdist, tiny_sdist
from tests.support.release import install_release

RECIPE = """\
package = "pure"
versions = ">=1"
targets = ["board"]
environment = {FLAVOUR = "from the recipe"}
config-settings = {speed = ["high", "higher"]}
"""
TELLS = "files['seen'] = repr([os.environ.get('FLAVOUR'), config_settings, os.uname().nodename])"
ROUTES = (
    *("/", "/search?q=pure", "/queue", "/stats", "/project/pure/", "/build/1/", "/metrics"),
    *("/project/pure/json", "/build/1/log.txt", "/build/1/record.json", f"/{TARGET}/simple/"),
)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The variables under which `builder` is the released one."""
    site = install_release(tmp_path_factory.mktemp("release"))
    # It would ask mmdebstrap for the mirror. -P keeps this checkout off the path.
    return {
        "PYTHONPATH": str(site),
        "PYTHONSAFEPATH": "1",
        "BUILDER_DEBIAN_MIRROR": default_mirror(),
    }


@pytest.fixture
def own_cache(tmp_path, warm_cache):
    """A cache that shares downloads and trees. The release must not rewrite our notes."""
    (folder := tmp_path / "cache").mkdir()
    for name in ("files", "trees", "locks", "runs"):
        (folder / name).symlink_to((warm_cache / name).resolve())
    for kind in ("targets", "locks"):
        shutil.copytree(warm_cache / "notes" / kind, folder / "notes" / kind)
    return folder


def test_its_flags_and_public_names_remain(release, tmp_path):
    def surface(variables):
        command = [sys.executable, Path(__file__).parent / "support/surface.py"]
        return set(
            subprocess.check_output(command, env=os.environ | variables, text=True).splitlines()
        )

    old, new = surface(release), surface({})
    assert "builder run --deps (switch)" in old
    assert "builder farm restore" in new - old
    assert old - new == set()


def test_its_records_verify_and_its_files_give_the_same_wheels(release, tmp_path, own_cache, index):
    index.add(tiny_sdist(tmp_path, "pure", "1", build=TELLS))
    index.add(extension_sdist(tmp_path, "compiled", "1", build_requires=["pure"]))
    needs_yaml = {"includes": "#include <yaml.h>", "expression": "yaml_get_version_string()"}
    index.add(extension_sdist(tmp_path, "repaired", "1", flags="-lyaml", **needs_yaml))
    cli = Cli(tmp_path, own_cache, index)
    target = (
        Path(release["PYTHONPATH"]).parent / "source/configs/targets" / f"{TARGET}.toml"
    ).read_text()
    cli.write_config("targets/board.toml", target)
    cli.write_config("recipes/pure.toml", RECIPE)
    cli.write_config("settings.toml", 'target = ["board"]\nwheel-dir = "wheelhouse"\njobs = 2\n')
    specs = ("pure==1", "compiled==1", "repaired==1")

    old = {spec: cli.run(spec, env=release) for spec in specs}
    assert "emulated_programs" not in old["pure==1"].record["host"]
    assert "from the recipe" in old["pure==1"].member("seen")
    assert old["compiled==1"].record["build_requirements"][0]["record"]
    assert old["repaired==1"].record["repairs"]
    assert cli("export", old["compiled==1"].record_file, "-o", "old.tar", env=release).status == 0

    for spec in ("pure==1", "repaired==1"):
        assert cli("verify", old[spec].record_file).status == 0
    assert cli("verify", "old.tar", "--offline").status == 0
    for spec, ran in old.items():
        assert cli.run(spec).record["wheel"]["sha256"] == ran.record["wheel"]["sha256"]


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
