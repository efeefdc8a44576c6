import hashlib
import io
import subprocess
import sys
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from installer.sources import WheelFile

from builder.errors import BuildFailure
from builder.settings import Settings
from builder.util.files import sha256_of
from builder.wheels import zipwriter
from builder.wheels.archive import open_wheel
from builder.wheels.rewrite import rewrite
from tests.wheels.samples import FILENAME, member, zipped

NOON = 1686830401  # 2023-06-15 12:00:01 UTC


def canonical(data, folder, timestamp=NOON):
    with open_wheel(io.BytesIO(data), FILENAME, Settings()) as wheel:
        members = rewrite(wheel, folder / FILENAME, timestamp=timestamp)
    return folder / FILENAME, members


def prose(size):
    """Compressible, with matches of many lengths, and the same in every Python."""
    noise = hashlib.shake_128(b"seed").digest(size // 4)
    return b" ".join(noise[n : n + 1 + n % 7].hex().encode() for n in noise)[:size]


def test_the_format_never_changes(tmp_path):
    data = zipped(
        ("demo/words.txt", prose(700_000)),
        ("demo/noise.bin", hashlib.shake_128(b"noise").digest(70_000) + bytes(70_000)),
        ('demo/caf\xe9, "noir".txt', "x"),
        ("demo/empty.py", ""),
        (member("demo-1.0.data/scripts/run", mode=0o100700), "#!python\n"),
    )
    assert (
        sha256_of(canonical(data, tmp_path)[0])
        == "7e16a1214191492abf4ffe9f5ab25a2105e1647e9b4e16f5a6bd65b7fcf13224"
    )


def test_the_zip64_format_never_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(zipwriter, "_ZIP64_FROM", 1000)
    path, _ = canonical(zipped(("a", "small"), ("b", prose(9000)), ("c", "far")), tmp_path)
    with WheelFile.open(path) as wheel:
        wheel.validate_record()
    assert sha256_of(path) == "04b5b2eb581d44386f15ac0625b472546c761e0e6f3d01483d8030de3b222dda"


def test_more_members_than_plain_zip_can_count(tmp_path):
    with (tmp_path / "many.zip").open("wb") as file:
        writer = zipwriter.ZipWriter(file, NOON)
        for number in range(2**16 + 1):
            writer.add(str(number), io.BytesIO(), size=0, executable=False)
        writer.finish()
    with zipfile.ZipFile(tmp_path / "many.zip") as archive:
        assert len(archive.namelist()) == 2**16 + 1


def test_order_modes_and_record(tmp_path):
    data = zipped(
        ("demo-1.0.dist-info/RECORD", "stale"),
        ("demo-1.0.dist-info/RECORD.jws", "stale"),
        ("demo-1.0.dist-info/top_level.txt", "zoo"),
        ("zoo/", ""),
        ("empty/", ""),
        (member("zoo/run", mode=0o104710), "#!"),
        (member("a.py", mode=0o100600), "a"),
    )
    path, members = canonical(data, tmp_path)
    with zipfile.ZipFile(path) as archive:
        assert [(i.filename, i.external_attr >> 16) for i in archive.infolist()] == [
            ("a.py", 0o100644),
            ("zoo/run", 0o100755),
            *(
                (f"demo-1.0.dist-info/{name}", 0o100644)
                for name in ("METADATA", "WHEEL", "top_level.txt", "RECORD")
            ),
        ]
        assert members == {n: hashlib.sha256(archive.read(n)).hexdigest() for n in members}
        assert list(members) == archive.namelist()
    with WheelFile.open(path) as wheel:
        wheel.validate_record()


@pytest.mark.parametrize(
    ("timestamp", "shown"),
    [
        (NOON, (2023, 6, 15, 12, 0, 0)),
        (-5, (1980, 1, 1, 0, 0, 0)),
        (10**12, (2107, 12, 31, 23, 59, 58)),
    ],
)
def test_one_time_in_utc(tmp_path, timestamp, shown):
    with zipfile.ZipFile(canonical(zipped(), tmp_path, timestamp)[0]) as archive:
        assert {info.date_time for info in archive.infolist()} == {shown}


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    files=st.dictionaries(
        st.text('ab\xe9,"\n\r ', min_size=1, max_size=5), st.binary(), max_size=6
    ),
    mode=st.sampled_from([0, 0o100600, 0o100664]),
    method=st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]),
    year=st.integers(1980, 2100),
)
def test_only_names_and_contents_matter(tmp_path_factory, files, mode, method, year):
    folder = tmp_path_factory.mktemp("wheel")
    first = canonical(zipped(*files.items()), folder)[0].read_bytes()
    otherwise = [(member(name, mode, method, year), files[name]) for name in reversed(files)]
    assert canonical(zipped(*otherwise), folder)[0].read_bytes() == first
    assert canonical(first, folder)[0].read_bytes() == first
    with zipfile.ZipFile(io.BytesIO(first)) as archive:
        assert {name: archive.read(name) for name in files} == files


def test_pip_installs_it(tmp_path):
    path, _ = canonical(zipped((member("demo/t\xfcl, v2", mode=0o100755), "#!")), tmp_path)
    pip = [sys.executable, "-m", "pip", "--isolated", "install", "-q", "--no-index"]
    subprocess.run([*pip, "--target", tmp_path / "site", path], check=True)
    assert (tmp_path / "site/demo/t\xfcl, v2").stat().st_mode & 0o100


def test_machine_code_is_about_as_small_as_with_zlib(tmp_path):
    code = Path(zipwriter.zlib_ng.__file__).read_bytes()
    with zipfile.ZipFile(canonical(zipped(("code", code)), tmp_path)[0]) as archive:
        assert archive.getinfo("code").compress_size < 1.05 * len(zlib.compress(code, 6))


def test_memory_does_not_grow_with_a_member(tmp_path):
    data = zipped(("large", bytes(30 * 10**6)))
    tracemalloc.start()
    canonical(data, tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 10**6


def test_a_damaged_member_leaves_no_file(tmp_path):
    data = zipped((member("a", method=zipfile.ZIP_STORED), "content"))
    with pytest.raises(BuildFailure):
        canonical(data.replace(b"content", b"CONTENT"), tmp_path)
    assert not list(tmp_path.iterdir())
