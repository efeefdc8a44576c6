"""`--python`. Debian's own Python, packed with another machine's settings, is the archive."""

import io
import json
import os
import shutil
import tarfile

import httpx
import pytest

from builder.errors import BuildFailure, UsageError
from builder.events import ignore
from builder.index.urls import path_of
from builder.machines import MACHINES
from builder.pipeline.context import open_context
from builder.sandbox.emulation import host_platform
from builder.sandbox.trial_program import trial_program
from builder.settings import Settings
from builder.targets.definition import load_target
from builder.targets.pythons import standalone
from builder.targets.pythons.choice import with_python
from builder.util.files import sha256_of
from tests.support.farm import Farm, listed
from tests.support.projects import c_module

ELSEWHERE = """
build_time_vars.update(prefix="/install", INCLUDEPY="/install/include/python3.11")
build_time_vars.update(CC="clang", LDSHARED="clang -shared", CFLAGS="-fdebug-default-version=4")
"""
BUILD = """
    compiler = " ".join(sysconfig.get_config_vars("LDSHARED", "CFLAGS", "CCSHARED"))
    run(f"{compiler} -I{sysconfig.get_config_var('INCLUDEPY')} _small.c -o _small.so")
    files["_small.so"] = open("_small.so", "rb").read()
    files["prefix"] = sys.base_prefix
"""
UNUSED = ("test", "__pycache__", "config-3.11*", "sitecustomize.py", "asyncio", "lib2to3", "xml*")


@pytest.fixture(scope="module")
def root(warm_cache):
    with open_context(Settings(cache_dir=warm_cache)) as ctx:
        return ctx.preparer.build_root([], ignore).root.path


def pack(path, files):
    with tarfile.open(path, "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"python/{name}")
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return path


def outline(root, version="3.14.2", name="python3.14t"):
    """The files that say which Python an archive has."""
    return {
        f"bin/{name}": (root / "usr/bin/true").read_bytes(),
        f"lib/{name}/os.py": b"",
        f"include/{name}/patchlevel.h": f'#define PY_VERSION  "{version}"'.encode(),
    }


@pytest.fixture
def archive(root, tmp_path):
    tree = tmp_path / "python"
    for name in ("lib/python3.11", "include/python3.11"):
        shutil.copytree(root / "usr" / name, tree / name, True, shutil.ignore_patterns(*UNUSED))
    shutil.copy(next(root.glob("usr/include/*/python3.11/pyconfig.h")), tree / name)
    (tree / "bin").mkdir()
    shutil.copy(root / "usr/bin/python3.11", tree / "bin")
    with (tree / "lib/python3.11/_sysconfigdata__arm-linux-gnueabihf.py").open("a") as file:
        file.write(ELSEWHERE)
    files = (path for path in sorted(tree.rglob("*")) if path.is_file())
    return pack(tmp_path / "own.tar", {p.relative_to(tree): p.read_bytes() for p in files})


def test_a_wheel_is_built_for_an_archive_and_verifies_from_an_export(
    cli, publish, archive, tmp_path
):
    publish("small", build=BUILD, files={"_small.c": c_module("_small")})

    test = "python -c 'import sys, _small; assert sys.base_prefix == \"/opt/python\"'"
    ran = cli.run("small==1.0", "--python", "own.tar", "--deps", "--strict", "--test-command", test)

    assert ran.member("prefix") == "/opt/python"
    assert ran.record["target"] == "bookworm-armv7l-cp311"
    assert ran.record["platform"]["python_archive"]["sha256"] == sha256_of(archive)
    assert "python3.11 -m venv" in ran.stderr
    (formula,) = json.loads(cli("sbom", ran.folder).stdout)["formulation"]
    assert "own.tar" in [each["name"] for each in formula["components"]]
    assert cli("export", ran.record_file, "-o", "inputs.tar").status == 0
    with tarfile.open(tmp_path / "inputs.tar") as tar:
        assert f"files/{sha256_of(archive)}" in tar.getnames()
    archive.unlink()
    assert cli("verify", "inputs.tar", "--offline").status == 0


def test_a_farm_watches_builds_and_serves_for_an_archive(publish, index, archive, warm_cache):
    target, python = "bookworm-armv7l-cp311", ("--python", archive)
    publish("small", build=BUILD, files={"_small.c": c_module("_small")})
    with Farm(archive.parent, index.url, verify_share=0) as farm:
        farm.environment["BUILDER_CACHE_DIR"] = str(warm_cache)
        farm.run("watch", "small", *python)
        farm.start("worker", "--drain", *python, real=True).finish()
        url = farm.serve()

        assert [file["filename"] for file in listed(url, "small", target)] == [
            "small-1.0-cp311-cp311-linux_armv7l.whl"
        ]
        assert "python3.11 -m venv" in httpx.get(f"{url}/project/small/").text


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        ({"python": "3.13"}, "trixie-armv7l"),
        ({"python": "3.11.2"}, "bookworm-armv7l"),
        ({"python": "3.9", "target": ("bullseye-aarch64",)}, "bullseye-aarch64"),
    ],
)
def test_a_version_picks_the_suite_that_has_it(flags, target):
    assert with_python(Settings(**flags)).target == (target,)


def test_each_python_gets_a_target_once():
    chosen = with_python(Settings(python=("3.13", "3.11", "3.11.2")))
    assert (chosen.target, chosen.python) == (("trixie-armv7l", "bookworm-armv7l"), ())


def test_another_version_comes_from_the_mirror(root, tmp_path):
    settings = Settings(cache_dir=tmp_path / "cache", python="3.14t")
    settings = settings.replace(python_mirror=(tmp_path / "mirror").as_uri())
    url, _ = standalone.locate("3.14t", MACHINES["armv7l"], settings.python_mirror)
    assert "armv7-unknown-linux-gnueabihf-freethreaded" in url
    place = tmp_path.joinpath("mirror", *url.replace("%2B", "+").split("/")[-2:])
    place.parent.mkdir(parents=True)
    pack(place, outline(root))

    target = load_target(*with_python(settings).target)

    assert (target.name, target.platform.python) == ("bookworm-armv7l-cp314t", "3.14.2")
    assert {tag.abi for tag in target.platform.tag_ranks()} & {"abi3", "cp314", "cp314t"} == {
        "cp314t"
    }
    pack(place, outline(root, name="python3.14"))
    with pytest.raises(UsageError, match=r"not 3\.14t"):
        with_python(settings)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="other hosts have no twin")
@pytest.mark.parametrize("hosts_version", ["3.14.2", "3.14.1", None])
def test_only_the_same_release_for_the_host_is_a_twin(root, tmp_path, hosts_version):
    settings = Settings(cache_dir=tmp_path / "cache", python="3.14t", target=("trixie-aarch64",))
    settings = settings.replace(python_mirror=(tmp_path / "mirror").as_uri())
    ours = load_target("trixie-aarch64").platform
    for platform, version in ((ours, "3.14.2"), (host_platform(ours), hosts_version)):
        place = path_of(standalone.locate("3.14t", platform.hardware, settings.python_mirror)[0])
        place.parent.mkdir(parents=True, exist_ok=True)
        if version:
            pack(place, outline(root, version) | {"bin/python3.14t": trial_program(platform)})

    target = load_target(*with_python(settings).target)

    assert target.platform.python == "3.14.2"
    assert bool(target.twin_archive) == (hosts_version == "3.14.2")


@pytest.mark.parametrize(
    ("change", "target", "words"),
    [
        ({}, "bookworm-aarch64", "is for arm, and the target is aarch64"),
        ({}, "bullseye-armv7l", "newer glibc"),
        ({"bin/python3.14t": b"#!/bin/sh"}, "bookworm-armv7l", "another system"),
        ({"include/python3.14t/patchlevel.h": b""}, "bookworm-armv7l", "patchlevel.h"),
        ({"../../outside": b""}, "bookworm-armv7l", "cannot be used"),
    ],
)
def test_an_archive_that_does_not_fit_is_refused(root, tmp_path, change, target, words):
    archive = pack(tmp_path / "python.tar", outline(root) | change)
    with pytest.raises(UsageError, match=words):
        with_python(Settings(cache_dir=tmp_path / "cache", python=str(archive), target=(target,)))


@pytest.mark.parametrize(
    ("wanted", "target", "words"),
    [
        ("3.99", "bookworm-armv7l", "no Python 3.99"),
        ("3.12", "bookworm-armv6l", "nothing for"),
        ("3.13.5t", "bookworm-armv7l", r"only as a \.tar\.zst"),
        ("python3", "bookworm-armv7l", "neither a version nor a file"),
    ],
)
def test_a_python_that_cannot_be_had_is_refused(tmp_path, wanted, target, words):
    with pytest.raises(UsageError, match=words):
        with_python(Settings(cache_dir=tmp_path, python=wanted, target=(target,)))


@pytest.mark.parametrize("version", ["3.13.5t", "3.14.2t"])
def test_the_version_named_in_place_of_a_zst_archive_has_a_plain_one(version):
    with pytest.raises(UsageError) as refusal:
        standalone.locate(version, MACHINES["armv7l"], None)
    other = refusal.value.hint.split()[-1].rstrip(".")
    assert (other[:5], other[-1]) == (version[:5], "t")
    assert standalone.locate(other, MACHINES["armv7l"], None)[0].endswith(".tar.gz")


@pytest.mark.parametrize("spelling", [str, lambda path: path.as_uri()])
def test_the_hash_of_a_local_archive_is_checked(root, tmp_path, spelling):
    archive = pack(tmp_path / "python.tar", outline(root))
    settings, place = Settings(cache_dir=tmp_path / "cache"), f"{spelling(archive)}#sha256="
    with pytest.raises(BuildFailure, match="expected hash"):
        with_python(settings.replace(python=place + "0" * 64))
    with pytest.raises(UsageError, match="64 hex"):
        with_python(settings.replace(python=place + "WRONG"))
    target = load_target(*with_python(settings.replace(python=place + sha256_of(archive))).target)
    assert target.platform.python_archive.filename == "python.tar"


def test_an_archive_that_pbs_installer_lacks_is_checked_against_the_releases_list(
    root, tmp_path, monkeypatch
):
    archive = pack(tmp_path / "cpython-3.14.2+1-armv7.tar.gz", outline(root))
    monkeypatch.setattr(standalone, "locate", lambda *_: (archive.as_uri(), None))
    settings = Settings(cache_dir=tmp_path / "cache", python="3.14t")
    with pytest.raises(UsageError, match="publishes no hash"):
        with_python(settings)
    (tmp_path / "SHA256SUMS").write_text(f"{'0' * 64}  {archive.name}\n")
    with pytest.raises(BuildFailure, match="expected hash"):
        with_python(settings)
    (tmp_path / "SHA256SUMS").write_text(f"{'0' * 64}  x\n{sha256_of(archive)}  {archive.name}\n")
    assert load_target(*with_python(settings).target).platform.python == "3.14.2"
