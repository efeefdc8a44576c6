"""A full disk is the host's fault, says the way out, and does no lasting harm."""

import os
import shutil

import pytest

from builder.cache.folder import MARK, new_run_name
from builder.cache.store import Cache
from builder.errors import BuildFailure, Cause
from tests.support.disks import small_disk
from tests.support.dists import make_wheel

FILLS_THE_DISK = """
    subprocess.call('cat /dev/zero >/tmp/all 2>/dev/null', shell=True)
    {then}
"""
MEGABYTE_OF_NOISE = "import random; files['noise'] = random.Random(0).randbytes(10**6)"


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        yield disk


@pytest.fixture
def cramped(cli, disk, warm_cache):
    """`builder`, with a cache on `disk` that borrows the prepared target."""
    shutil.copytree(warm_cache / "notes/targets", disk.path / "notes/targets")
    (disk.path / MARK).touch()
    (disk.path / "trees").mkdir()
    for kind in ("apt-lists", "roots", "host-tools", "host-speed", "host-programs"):
        (disk.path / "trees" / kind).symlink_to(warm_cache / "trees" / kind)
    return lambda *arguments: cli(*arguments, env={"BUILDER_CACHE_DIR": "disk"}, prefix=disk.prefix)


def assert_blames_the_host(ran, way_out):
    assert ran.status == 3, ran.stderr
    assert "error (host):" in ran.stderr
    assert way_out in ran.stderr
    assert "repair:" not in ran.stderr


def test_the_cache_fills_at_any_phase(cli, cramped, disk, publish, index, tmp_path):
    index.add(make_wheel(tmp_path, "tool", "1.0", {"tool.txt": bytes(8 * 10**6)}))
    publish("roomy", build_requires=["tool"], files={"padding": bytes(10**6)})
    # Too little for the run's folder, the download, the source, and the build requirement.
    for free in (0, 12288, 500_000, 8 * 10**6):
        disk.fill(leaving=free)
        assert_blames_the_host(cramped("run", "roomy==1.0"), "builder cache prune --older-than")

    disk.empty()
    expected = cli.run("roomy==1.0").record["wheel"]
    assert cramped("run", "roomy==1.0", "--json").record["wheel"] == expected
    assert not list(disk.path.glob("runs/*"))


@pytest.mark.parametrize("then", ["sys.exit('fatal error: zlib.h: No such file or directory')", ""])
def test_a_build_that_hides_a_full_disk(cramped, publish, then):
    publish("quiet", build=FILLS_THE_DISK.format(then=then))
    assert_blames_the_host(cramped("run", "quiet==1.0"), "disk is full")


def test_the_wheel_folder_fills(cli, disk, publish):
    publish("bulky", build=MEGABYTE_OF_NOISE)
    disk.fill(leaving=500_000)

    ran = cli("run", "bulky==1.0", "-w", "disk/out", prefix=disk.prefix)

    assert_blames_the_host(ran, "--wheel-dir")
    assert "Cannot write to disk/out/bulky-1.0-py3-none-any.whl" in ran.stderr
    assert not list(disk.path.glob("out/*"))
    disk.empty()
    assert cli("run", "bulky==1.0", "-w", "disk/out", prefix=disk.prefix).status == 0


def test_a_build_needs_no_room_in_the_temporary_folder(cli, disk, publish, tmp_path):
    publish("frugal")
    disk.fill(leaving=1)
    assert cli.run("frugal==1.0", env={"TMPDIR": tmp_path / "disk"}, prefix=disk.prefix).status == 0


def test_pruning_needs_no_room(cli, disk):
    with Cache(disk.path) as cache:
        cache.save("pages", "key", "text")
        tree = cache.tree("roots", "key", lambda folder: (folder / "file").touch())
    disk.fill()

    assert "Removed 2 entries" in cli("cache", "--cache-dir", disk.path, "prune", "--all").stdout
    assert not list(tree.parents[1].iterdir())


def test_what_a_killed_run_left_makes_room_for_the_next(disk):
    (disk.path / "locks").mkdir()
    (disk.path / "locks/gate").touch()
    (disk.path / "runs").mkdir()
    disk.fill()
    (disk.path / "filler").rename(disk.path / "runs" / new_run_name())
    with Cache(disk.path) as cache:
        assert len(os.listdir(cache.folder / "runs")) == 1


def test_a_tree_made_without_room_is_not_kept(disk):
    with Cache(disk.path) as cache:
        with pytest.raises(BuildFailure, match="disk is full"):
            cache.tree("trial", "key", lambda folder: disk.fill(leaving=100_000))
        disk.empty()
        assert (cache.tree("trial", "key", lambda folder: (folder / "ok").touch()) / "ok").exists()


def test_a_full_disk_that_only_apt_saw_is_not_the_mirrors_fault(tmp_path):
    def update(folder):
        said = "E: Failed to fetch Packages  Write error - write (28: No space left on device)"
        raise BuildFailure(Cause.INDEX_UNAVAILABLE, "apt could not get lists.", lines=[said])

    with Cache(tmp_path) as cache, pytest.raises(BuildFailure, match="is full") as caught:
        cache.tree("apt-lists", "key", update)
    assert caught.value.cause is Cause.HOST


def test_a_full_disk_in_the_import_check_is_not_remembered(cramped, disk, index, tmp_path):
    code = (
        "import os\ntry: open('/tmp/large', 'wb').write(bytes(20 * 10**6))\n"
        "finally: os.remove('/tmp/large')"
    )
    index.add(make_wheel(tmp_path, "writer", "1.0", {"writer.py": code}))
    disk.fill(leaving=15 * 10**6)
    ran = cramped("run", "writer", "--deps")
    assert (ran.status, "memory or disk" in ran.stderr) == (3, True), ran.stderr
    disk.empty()
    assert "warning" not in cramped("run", "writer", "--deps").stderr
