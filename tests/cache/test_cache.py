import os
import threading
import time

import pytest

from builder.cache import upkeep
from builder.cache.store import Cache
from builder.errors import BuildFailure, Cause
from tests.support.cli import Cli


def add(cache, folder, content):
    (folder / "file").write_bytes(content)
    return cache.add_file(folder / "file")


def test_a_tree_is_made_once_and_appears_whole(tmp_path):
    made = []

    def make(folder):
        made.append(folder)
        (folder / "first").touch()
        time.sleep(0.05)
        (folder / "last").touch()

    def use():
        with Cache(tmp_path) as cache:
            listings.append(sorted(os.listdir(cache.tree("kind", "key", make))))

    listings = []
    threads = [threading.Thread(target=use) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(made) == 1
    assert listings == [["first", "last"]] * 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda tree: (tree / "file").write_text("longer than it was"),
        lambda tree: (tree / "file").unlink(),
        lambda tree: (tree / "file").chmod(0o700),
        lambda tree: (tree / "stray").touch(),
        lambda tree: (tree.parent / "seal").unlink(),
    ],
)
def test_a_damaged_tree_is_made_again(tmp_path, damage):
    made = []

    def make(folder):
        made.append((folder / "file").write_text("sound"))

    for action in (damage, lambda tree: None):
        with Cache(tmp_path) as cache:
            action(tree := cache.tree("kind", "key", make))
    assert len(made) == 2
    assert [path.read_text() for path in tree.iterdir()] == ["sound"]


def test_a_failed_tree_leaves_nothing(tmp_path):
    with Cache(tmp_path) as cache, pytest.raises(ZeroDivisionError):
        cache.tree("kind", "key", lambda folder: (folder / "half").touch() or 1 / 0)
    assert not list(tmp_path.rglob("half"))


def test_pruning_by_age_and_by_size_takes_the_oldest(tmp_path):
    with Cache(tmp_path / "cache") as cache:
        files = [add(cache, tmp_path, bytes([n]) * 100_000) for n in range(4)]
    for age, file in zip((40, 20, 10, 0), files, strict=True):
        os.utime(file, (time.time() - age * 86400,) * 2)

    with Cache(tmp_path / "cache") as cache:
        upkeep.prune(cache, older_than=30 * 86400, max_size=None)
        assert [file.exists() for file in files] == [False, True, True, True]
        upkeep.prune(cache, older_than=None, max_size=250_000)
        assert [file.exists() for file in files] == [False, False, True, True]


def test_the_command_prunes_all_but_what_a_run_uses(tmp_path, index):
    cli = Cli(tmp_path, tmp_path / "cache", index)
    with Cache(tmp_path / "cache") as cache:
        idle = add(cache, tmp_path, b"idle" * 5000)
    with Cache(tmp_path / "cache") as running:
        used = add(running, tmp_path, b"used")
        tree = running.tree("roots", "key", lambda folder: (folder / "file").touch())
        assert cli("cache", "--json").record["kinds"]["files"]["entries"] == 2
        assert "Removed 1 entries" in cli("cache", "prune", "--all").stdout
        assert (idle.exists(), used.exists(), tree.exists()) == (False, True, True)
    cli("cache", "--cache-dir", "another", "prune", "--all")
    assert tree.exists()
    cli("cache", "prune", "--older-than", "0s")
    assert not tree.exists()
    assert cli("cache", "prune").status == cli("cache", "prune", "--older-than", "soon").status == 2


def test_an_unusable_folder_is_the_hosts_fault(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BuildFailure, match="Cannot use the cache") as caught:
        Cache(tmp_path / "file").__enter__()
    assert caught.value.cause is Cause.HOST


def test_a_hit_counts_as_a_use_of_the_records_inputs(cli, publish, warm_cache):
    publish("hit-tool")
    publish("hit", build_requires=["hit-tool"])
    record = cli.run("hit==1.0").record
    (tool,) = record["build_requirements"]
    inputs = (record["source"], tool, tool["record"]["source"], record["debian_packages"][0])
    paths = [warm_cache / "files" / each["sha256"][:2] / each["sha256"] for each in inputs]
    yesterday = time.time() - 86400
    for path in paths:
        os.utime(path, (yesterday, yesterday))

    assert any("Using cached wheel" in line for line in cli.run("hit==1.0").log)
    assert all(path.stat().st_mtime > yesterday + 1 for path in paths)
