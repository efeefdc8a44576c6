import io
import struct
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from builder.errors import BuildFailure, Cause
from builder.settings import Settings
from builder.wheels.archive import MAX_METADATA_SIZE, check_tags, open_wheel
from tests.support.dists import make_wheel
from tests.wheels.samples import ARMV7, FILENAME, METADATA, WHEEL, member, zipped

pytestmark = pytest.mark.filterwarnings("ignore:Duplicate name")


def read_all(data, filename=FILENAME, **limits):
    with open_wheel(io.BytesIO(data), filename, Settings(**limits)) as wheel:
        return {name: wheel.open(name).read() for name in wheel.names}


def refusal(data, filename=FILENAME, **limits):
    with pytest.raises(BuildFailure) as caught:
        read_all(data, filename, **limits)
    return caught.value


def test_describes_a_wheel(tmp_path):
    path = make_wheel(tmp_path, "Foo.Bar", "1.0", {"foo/a.py": "a = 1"}, tag="py2.py3-none-any")
    with open_wheel(path, path.name, Settings()) as wheel:
        assert (wheel.name, wheel.version) == ("foo-bar", Version("1.0"))
        assert set(map(str, wheel.tags)) == {"py2-none-any", "py3-none-any"}
        assert wheel.dist_info == "Foo_Bar-1.0.dist-info"
        assert wheel.open("foo/a.py").read() == b"a = 1"


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ([("/etc/x", "")], "outside"),
        ([("a/../../x", "")], "outside"),
        ([("../x/", "")], "outside"),
        ([("a\\b", "")], "portable"),
        ([(".", "")], "portable"),
        ([("x" * 256, "")], "too long"),
        ([("x/" * 2000 + "y", "")], "too long"),
        ([("a", "1"), ("a", "2")], "two different"),
        ([("a/b", "1"), ("./a//b", "2")], "two different"),
        ([("a", ""), ("a.py", ""), ("a/b/c", "")], "both a file and a folder"),
        ([(member("a", mode=0o120777), "b")], "is a link"),
        ([(member("a", method=zipfile.ZIP_BZIP2), "b")], "another method"),
        ([("other-1.0.dist-info/METADATA", "")], "2 .dist-info"),
    ],
)
def test_refuses_unsafe_members(extra, words):
    failure = refusal(zipped(*extra))
    assert failure.cause is Cause.BAD_WHEEL
    assert words in failure.message


def test_refuses_a_nul_that_zipfile_would_cut_at():
    assert "portable" in refusal(zipped(("a.py_x", "")).replace(b"a.py_x", b"a.py\0x")).message


def test_refuses_an_encrypted_member():
    data = bytearray(zipped())
    data[data.index(b"PK\x01\x02") + 8] |= 1
    assert "encrypted" in refusal(bytes(data)).message


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({}, "0 .dist-info"),
        ({"METADATA": METADATA}, "no WHEEL"),
        ({"WHEEL": WHEEL}, "no METADATA"),
        ({"WHEEL": WHEEL, "METADATA": "Name: other\nVersion: 1.0\n"}, "'other'"),
        ({"WHEEL": WHEEL, "METADATA": "Name: demo\nVersion: 1.1\n"}, "'1.1'"),
        ({"WHEEL": WHEEL, "METADATA": "Name: demo\n"}, "version ''"),
        ({"WHEEL": "Wheel-Version: 2.0\n", "METADATA": METADATA}, "Wheel-Version"),
    ],
)
def test_refuses_metadata_that_disagrees(info, words):
    assert words in refusal(zipped(info=info)).message


def test_refuses_huge_metadata():
    info = {"WHEEL": WHEEL, "METADATA": METADATA + " " * MAX_METADATA_SIZE}
    assert "METADATA is over" in refusal(zipped(info=info)).message


@pytest.mark.parametrize(
    "filename",
    [
        "demo.whl",
        "demo-x-py3-none-any.whl",
        "demo-1.0-py3-none-a/b.whl",
        "dem-1.0-py3-none-any.whl",
    ],
)
def test_refuses_a_wrong_filename(filename):
    assert refusal(zipped(), filename).cause is Cause.BAD_WHEEL


def test_accepts_what_pip_accepts():
    info = {
        "METADATA": b"Name: Demo\r\nVersion: 1.0.0\r\nAuthor: Andr\xe9\r\n",
        "WHEEL": "Wheel-Version: 1.9\n",
    }
    files = read_all(
        zipped(
            ("pkg/", ""),
            ("./pkg//a.py", "a"),
            ("twice.txt", "same"),
            ("twice.txt", "same"),
            ("pkg/_vendor/six-1.0.dist-info/METADATA", ""),
            (member("no-mode", mode=0), "b"),
            info=info,
        )
    )
    assert (files["pkg/a.py"], files["twice.txt"], files["no-mode"]) == (b"a", b"same", b"b")
    assert "pkg/" not in files


def test_member_limit_does_not_trust_the_declared_count():
    data = zipped(*((f"f{n}", "") for n in range(8)))
    assert len(read_all(data, max_members=10)) == 10
    understated = data[:-14] + struct.pack("<2H", 1, 1) + data[-10:]
    failure = refusal(understated, max_members=9)
    assert failure.cause is Cause.LIMIT
    assert "--max-members" in failure.hint


def test_a_bloated_table_of_contents_is_not_read():
    padded = [member(f"f{n}") for n in range(4)]
    for info in padded:
        info.comment = b"x" * 60_000
    assert refusal(zipped(*((info, "") for info in padded)), max_members=10).cause is Cause.LIMIT


def test_size_limit():
    failure = refusal(zipped(("zeros", bytes(10**6))), max_unpacked_size=10**6)
    assert failure.cause is Cause.LIMIT
    assert "--max-unpacked-size" in failure.hint


def test_damage_inside_a_member_is_a_bad_wheel():
    data = zipped((member("a", method=zipfile.ZIP_STORED), "content"))
    assert "damaged" in refusal(data.replace(b"content", b"CONTENT")).message


def test_an_offset_before_the_file_is_not_blamed_on_the_host(tmp_path):
    data = zipped()
    path = tmp_path / FILENAME
    path.write_bytes(data[:-6] + struct.pack("<LH", 10**6, 0))
    with pytest.raises(BuildFailure, match="damaged"), open_wheel(path, FILENAME, Settings()):
        pass


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.dictionaries(st.integers(0, 10**4), st.integers(0, 255), min_size=1, max_size=4))
def test_damage_anywhere_is_refused_or_changes_no_content(edits):
    sound = zipped(("a.py", "a = 1\n" * 20))
    data = bytearray(sound)
    for at, value in edits.items():
        data[at % len(data)] = value
    try:
        contents = set(read_all(bytes(data)).values())
    except BuildFailure as failure:
        assert failure.cause in (Cause.BAD_WHEEL, Cause.LIMIT)
    else:
        assert contents <= set(read_all(sound).values())


@pytest.mark.parametrize(
    ("tag", "fits"),
    [
        ("py2.py3-none-any", True),
        ("cp39-abi3-manylinux_2_31_armv7l", True),
        ("cp311-cp311-linux_x86_64", False),
        ("cp312-cp312-linux_armv7l", False),
        ("py2-none-any", False),
    ],
)
def test_tags(tag, fits):
    with open_wheel(io.BytesIO(zipped()), f"demo-1.0-{tag}.whl", Settings()) as wheel:
        if fits:
            check_tags(wheel.filename, ARMV7)
        else:
            with pytest.raises(BuildFailure, match=r"Python 3\.11 on armv7l"):
                check_tags(wheel.filename, ARMV7)
