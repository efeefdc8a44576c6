"""Damage to each kind of entry, and a download that would have been one."""

import os
import subprocess

import pytest

from builder.cache.folder import new_run_name
from builder.cache.store import Cache
from builder.errors import BuildFailure, Cause
from builder.events import ignore
from builder.index.fetcher import Fetcher
from builder.records.model import DebianPackage
from builder.settings import Settings
from builder.targets.debian.debs import Debs
from builder.util.files import sha256_of
from tests.support.index import CUT

DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[:-1],
    "zeroed": lambda data: bytes(len(data)),
    "one bit": lambda data: data[:-2] + bytes([data[-2] ^ 1]) + data[-1:],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_every_file_in_the_cache_is_damaged_at_once(tmp_path, damage):
    folder = tmp_path / "cache"
    (source := tmp_path / "source").write_text("content")

    def make(tree):
        (tree / "file").write_text("content")
        os.utime(tree / "file", (0, 0))  # so that a write at once changes its time

    def fill(cache):
        cache.save("results", "key", "content")
        tree = cache.tree("roots", "key", make)
        return cache.add_file(source), tree / "file"

    with Cache(folder) as cache:
        fill(cache)
    (folder / "runs" / new_run_name()).mkdir()
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        path.write_bytes(damage(path.read_bytes() or b"a lock has no content"))

    with Cache(folder) as cache:
        assert cache.file(sha256_of(source)) is cache.load("results", "key", str) is None
        assert [path.read_text() for path in fill(cache)] == ["content"] * 2
        assert cache.load("results", "key", str) == "content"
    assert not cache.runs()


def test_a_note_of_another_shape_counts_as_absent(tmp_path):
    with Cache(tmp_path) as cache:
        cache.save("results", "key", {"from": "another version"})
        assert cache.load("results", "key", list[str]) is None


def test_a_cut_debian_package_is_not_kept(tmp_path, index):
    (tmp_path / "tree/DEBIAN").mkdir(parents=True, mode=0o755)
    control = "Package: demo\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x\n"
    (tmp_path / "tree/DEBIAN/control").write_text(control)
    (tmp_path / "tree/file").write_text("whole")
    deb = tmp_path / "demo.deb"
    subprocess.run(["dpkg-deb", "-b", tmp_path / "tree", deb], check=True, capture_output=True)
    package = DebianPackage(
        name="demo",
        version="1",
        architecture="all",
        sha256=sha256_of(deb),
        size=deb.stat().st_size,
        url=index.add(deb),
    )
    settings = Settings(retries=0)
    index.script("*", CUT)

    with Cache(tmp_path / "cache") as cache, Fetcher(settings, cache) as fetcher:
        debs = Debs(cache, fetcher, settings)
        with pytest.raises(BuildFailure) as caught:
            debs.unpacked([package], "Fetching", ignore)
        assert caught.value.cause is Cause.INDEX_UNAVAILABLE
        assert not [*cache.folder.glob("files/*/*"), *cache.folder.glob("trees/*/*")]
        (tree,) = debs.unpacked([package], "Fetching", ignore)
    assert (tree / "data/file").read_text() == "whole"
