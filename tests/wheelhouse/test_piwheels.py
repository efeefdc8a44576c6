"""The main paths as users have them: with piwheels as an extra index that nobody named."""

import pytest

from tests.support.cli import Cli
from tests.support.dists import make_wheel
from tests.support.index import LoopbackIndex, Reply
from tests.support.piwheels import add_compiled, default_indexes
from tests.support.projects import extension_sdist

LINKED = {
    "flags": "-lyaml",
    "includes": "#include <yaml.h>",
    "expression": "*yaml_get_version_string()",
}


@pytest.fixture(scope="module")
def linked_wheel(tmp_path_factory, warm_cache):
    """`linked 1`, whose module `_linked` needs Debian's libyaml."""
    folder = tmp_path_factory.mktemp("piwheels")
    sdist = extension_sdist(folder, "linked", "1", **LINKED)
    with LoopbackIndex() as nothing:
        return Cli(folder, warm_cache, nothing).run(sdist, "--apt", "libyaml-dev").wheel


@pytest.fixture
def piwheels(linked_wheel, shelf, tmp_path):
    shelf.sdist("linked", "1")
    with LoopbackIndex("html") as piwheels:
        add_compiled(piwheels, linked_wheel, tmp_path)
        yield piwheels


def test_a_wheelhouse_takes_its_wheel_and_names_the_library(cli, index, piwheels):
    ran = cli.run("linked", "--deps", "--strict", **default_indexes(index, piwheels))
    assert (ran.status, ran.records) == (0, []), ran.stderr
    assert [path.stem[-6:] for path in ran.folder.glob("*.whl")] == ["armv7l"]
    assert "sudo apt install libyaml-0-2\n" in ran.stderr


def test_a_build_can_import_its_wheel_and_is_verified(cli, index, piwheels, shelf):
    shelf.sdist("user", "1", build_requires=["linked"], build="import _linked")
    ran = cli.run("user", "--no-repair", **default_indexes(index, piwheels))
    assert ran.record["build_requirements"][0]["url"].startswith(piwheels.origin), ran.stderr
    assert f"Looking in indexes: {index.url}, {piwheels.url}" in ran.log
    assert cli("verify", ran.record_file).status == 0


@pytest.mark.parametrize(("broken", "kind"), [("/files/*", "passed-over"), ("/simple/*", "index")])
def test_without_it_the_source_is_built(cli, index, piwheels, shelf, broken, kind):
    shelf.sdist("rare", "1")
    piwheels.add(make_wheel(shelf.folder, "rare", "1", {"rare.py": "# in no cache"}))
    piwheels.always(broken, Reply(503))
    ran = cli.run("rare", "--deps", "--retries", "0", **default_indexes(index, piwheels))
    assert (ran.status, ran.record["package"]) == (0, "rare")
    assert f"warning ({kind}):" in ran.stderr
