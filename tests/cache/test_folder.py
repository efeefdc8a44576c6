"""Which folders are taken for a cache, and what stays untouched in them."""

import os
import stat
import subprocess

import pytest

from builder.cache import upkeep
from builder.cache.folder import MARK, require_writable
from builder.cache.store import Cache
from builder.errors import BuildFailure, UsageError
from tests.support.cli import Cli

USERS_FILES = [
    "thesis.tex",
    "runs/2026-01-05/results.csv",
    "runs/baseline/results.csv",
    "runs/log.txt",
    "files/ab/report.pdf",
    "files/list.txt",
    "notes/2026/monday.md",
    "trees/oak/photos/leaf.jpg",
    "trees/oak/drawing/tree",
]
only_as_root = pytest.mark.skipif(os.geteuid() != 0, reason="gives files to another user")


def write(folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("mine")


def fill(folder, made):
    def make(tree):
        made.append(tree)
        (tree / "file").write_text("content")
        (tree / "tmp").mkdir()
        (tree / "tmp").chmod(0o1777)
        (tree / "link").symlink_to("file")

    with Cache(folder) as cache:
        cache.save("results", "key", "content")
        return cache.tree("roots", "key", make)


def as_released(folder):
    for path in (folder / MARK, *folder.glob("trees/*/*/seal-after-tar")):
        path.unlink()
    folder.chmod(0o755)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("name", USERS_FILES)
def test_a_folder_of_the_users_is_refused_and_left_as_it_was(tmp_path, name):
    write(tmp_path, name)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(UsageError, match="is not a cache"):
        Cache(tmp_path).__enter__()
    with pytest.raises(UsageError, match="is not a cache"):
        upkeep.prune(Cache(tmp_path), older_than=None, max_size=0)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_folder_that_an_earlier_release_took_keeps_the_users_files_and_mode(tmp_path):
    tree = fill(tmp_path, [])
    as_released(tmp_path)
    for name in USERS_FILES:
        write(tmp_path, name)
    with Cache(tmp_path) as cache:
        assert upkeep.prune(cache, older_than=None, max_size=0)[0] == 2
    assert {(tmp_path / name).read_text() for name in USERS_FILES} == {"mine"}
    assert (tree.exists(), mode(tmp_path)) == (False, 0o755)


def test_a_released_cache_is_used_marked_and_closed_to_others(tmp_path):
    fill(tmp_path, made := [])
    as_released(tmp_path)
    write(tmp_path, "runs/x1_y2z3a/leases")
    fill(tmp_path, made)
    assert (len(made), (tmp_path / MARK).exists(), mode(tmp_path)) == (1, True, 0o700)
    assert not os.listdir(tmp_path / "runs")


@pytest.mark.parametrize(("before", "after"), [(None, 0o700), (0o755, 0o700), (0o1777, 0o1777)])
def test_a_new_cache_is_private_unless_it_is_shared_on_purpose(tmp_path, before, after):
    if before:
        (tmp_path / "cache").mkdir()
        (tmp_path / "cache").chmod(before)
    fill(tmp_path / "cache", [])
    assert mode(tmp_path / "cache") == after


def test_a_cache_may_be_made_of_links_into_another(tmp_path):
    (tmp_path / "linked/notes").mkdir(parents=True)
    for name in ("files", "trees", "locks", "runs", "notes/targets"):
        (tmp_path / "kept" / name).mkdir(parents=True)
        (tmp_path / "linked" / name).symlink_to(tmp_path / "kept" / name)
    made = []
    for folder in ("linked", "kept", "linked"):
        fill(tmp_path / folder, made)
    assert len(made) == 1


@pytest.mark.parametrize("modes", ["--same-permissions", "--no-same-permissions"])
def test_a_cache_that_was_moved_with_tar_is_used_and_still_checked(tmp_path, modes):
    fill(tmp_path / "old", made := [])
    (new := tmp_path / "new").mkdir()
    subprocess.run(["tar", "-cf", "../cache.tar", "."], cwd=tmp_path / "old", check=True)
    subprocess.run(["tar", modes, "-xf", "../cache.tar"], cwd=new, check=True, umask=0o022)
    tree = fill(new, made)
    assert len(made) == 1
    (tree / "file").write_text("damaged!")
    assert (fill(new, made) / "file").read_text() == "content"


@only_as_root
def test_root_leaves_a_users_cache_alone(tmp_path):
    fill(tmp_path, [])
    subprocess.run(["chown", "-R", "54321", tmp_path], check=True)
    with pytest.raises(BuildFailure, match="belongs to user 54321"):
        Cache(tmp_path).__enter__()
    assert {path.lstat().st_uid for path in tmp_path.rglob("*")} == {54321}


def test_a_part_that_cannot_be_changed_is_named_with_the_way_out(tmp_path, index):
    fill(tmp_path / "cache", [])
    require_writable(tmp_path / "cache")
    (tmp_path / "cache/locks/gate").chmod(0o444)
    ran = Cli(tmp_path, tmp_path / "cache", index)("targets", prefix=["unshare", "--map-user=1"])
    assert ran.status == 3
    assert "may not change" in ran.stderr and "sudo chown -R 1:" in ran.stderr
