import io
import os
import stat
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builder.cache.unpack import EARLIEST, unpack
from builder.errors import BuildFailure, Cause
from builder.settings import Settings
from builder.util.files import walk
from tests.support.dists import make_sdist

FILE, LINK, HARD = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


def tar_of(path, members):
    """Each member is a name, a type, and a content or a link's destination."""
    with tarfile.open(path, "w:gz") as tar:
        for name, kind, value in members:
            info = tarfile.TarInfo(name)  # Its time is 1970.
            info.type = kind
            info.size, info.linkname = (len(value), "") if kind == FILE else (0, value)
            tar.addfile(info, io.BytesIO(value.encode()))
    return path


def unpacked(archive, **limits):
    destination = archive.parent / "build" / "src"
    unpack(archive, archive.name, destination, Settings(**limits))
    return destination


def refused(archive, **limits):
    with pytest.raises(BuildFailure) as caught:
        unpacked(archive, **limits)
    assert caught.value.cause is Cause.BAD_SDIST
    return caught.value.message


@pytest.mark.parametrize("format", ["tar.gz", "tar.bz2", "tar.xz", "tar", "zip"])
def test_every_format_with_non_ascii_names_and_scripts(tmp_path, format):
    files = {"setup.py": "", "données/日本.txt": "text", "configure": "#!/bin/sh"}
    source = unpacked(make_sdist(tmp_path, "demo", "1.0", files, format))
    assert (source / "données/日本.txt").read_text() == "text"
    modes = [stat.S_IMODE((source / name).stat().st_mode) for name in ("setup.py", "configure")]
    assert modes == [0o644, 0o755]


def test_a_zip_with_no_top_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "flat.zip", "w") as archive:
        archive.writestr("setup.py", "")
        archive.writestr("data/file", "")
    assert sorted(os.listdir(unpacked(tmp_path / "flat.zip"))) == ["data", "setup.py"]


def test_times_before_1980_are_raised(tmp_path):
    archive = tar_of(tmp_path / "a.tgz", [("p/setup.py", FILE, "")])
    assert unpack(archive, "a.tgz", tmp_path / "build/src", Settings()) == EARLIEST
    assert (tmp_path / "build/src/setup.py").stat().st_mtime == EARLIEST


def test_links_inside_the_tree_are_kept(tmp_path):
    members = [
        ("p/README", FILE, "hi"),
        ("p/doc/link", LINK, "../README"),
        ("p/h", HARD, "p/README"),
    ]
    source = unpacked(tar_of(tmp_path / "a.tgz", members))
    assert (source / "doc/link").is_symlink()
    assert (source / "doc/link").read_text() == (source / "h").read_text() == "hi"


@pytest.mark.parametrize(
    "members",
    [
        [("p/../../out", FILE, "")],
        [("p/hard", HARD, "/p/setup.py")],
        [("p/link", LINK, "")],
        [("p/link", LINK, "/etc")],
        [("p/link", LINK, "../..")],
        [("p/link", LINK, "../p/setup.py")],
        [("p/here", LINK, "."), ("p/up", LINK, "here/..")],
        [("p/loop", LINK, "loop")],
        [("p/hard", HARD, "../outside")],
        [("p/device", tarfile.CHRTYPE, "")],
        [("p/pipe", tarfile.FIFOTYPE, "")],
        [("p/setup.py/below", FILE, "")],
        [("p/" + "n" * 300, FILE, "")],
    ],
)
def test_what_leaves_the_tree_or_cannot_be_in_one_is_refused(tmp_path, members):
    assert "a.tgz" in refused(tar_of(tmp_path / "a.tgz", [("p/setup.py", FILE, ""), *members]))


@pytest.mark.parametrize("format", ["tar.gz", "tar.bz2", "tar.xz", "zip"])
def test_a_truncated_archive(tmp_path, format):
    archive = make_sdist(tmp_path, "demo", "1.0", {"noise": os.urandom(50_000)}, format)
    archive.write_bytes(archive.read_bytes()[:20_000])
    assert "damaged" in refused(archive)


@pytest.mark.parametrize("format", ["tar.gz", "zip"])
def test_limits_are_named(tmp_path, format):
    archive = make_sdist(tmp_path, "demo", "1.0", {"a": "x" * 2000, "b": ""}, format)
    assert "--max-members" in refused(archive, max_members=2)
    assert "--max-unpacked-size" in refused(archive, max_unpacked_size=1000)


def test_a_bomb_is_refused_before_it_is_written(tmp_path):
    header = tarfile.TarInfo("p/zeros")
    header.size = 10**9
    (tmp_path / "a.tar").write_bytes(header.tobuf() + bytes(2048))
    assert "bomb" in refused(tmp_path / "a.tar")


def test_a_huge_extended_header_is_refused(tmp_path):
    archive = tar_of(tmp_path / "a.tgz", [("p/a", FILE, ""), ("p/" + "n" * 2_000_000, FILE, "")])
    assert "header is too large" in refused(archive)


def test_leading_slashes_are_dropped(tmp_path):
    source = unpacked(tar_of(tmp_path / "a.tgz", [("/p/setup.py", FILE, ""), ("//p/b", FILE, "")]))
    assert sorted(os.listdir(source)) == ["b", "setup.py"]


def test_a_negative_size_buys_no_room_under_the_limit(tmp_path):
    folder, file = tarfile.TarInfo("p"), tarfile.TarInfo("p/zeros")
    folder.type, folder.size, file.size = tarfile.DIRTYPE, -(10**12), 2048
    (tmp_path / "a.tar").write_bytes(folder.tobuf(tarfile.GNU_FORMAT) + file.tobuf() + bytes(4096))
    assert "negative size" in refused(tmp_path / "a.tar", max_unpacked_size=1000)


def test_a_zip_member_that_could_expand_without_bound_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("p/setup.py", "")
    assert "deflate" in refused(tmp_path / "a.zip")


def test_a_zip_whose_member_lies_before_its_start(tmp_path):
    archive = make_sdist(tmp_path, "demo", "1.0", format="zip")
    data = archive.read_bytes()
    archive.write_bytes(data[:-6] + (10**6).to_bytes(4, "little") + data[-2:])
    assert "damaged" in refused(archive)


PATHS = st.lists(st.sampled_from(["p", "a", "b", "..", ".", ""]), min_size=1, max_size=4).map(
    "/".join
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(
        st.tuples(PATHS, st.sampled_from([FILE, LINK, HARD, tarfile.DIRTYPE]), PATHS), max_size=5
    )
)
def test_no_archive_reaches_outside(tmp_path_factory, members):
    folder = tmp_path_factory.mktemp("sdist")
    try:
        source = unpacked(tar_of(folder / "a.tgz", members))
    except BuildFailure as failure:
        assert failure.cause is Cause.BAD_SDIST
    else:
        for entry in walk(source):
            assert os.path.commonpath([source, os.path.realpath(entry.path)]) == str(source)
    assert sorted(os.listdir(folder)) == ["a.tgz", "build"]
