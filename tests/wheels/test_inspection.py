import io
import struct
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builder.pipeline.checks import CHECKS
from builder.pipeline.checks.model import Subject
from builder.settings import Settings
from builder.wheels.archive import open_wheel
from builder.wheels.contents import compiled_modules
from builder.wheels.elf import read_elf
from builder.wheels.inspection import Binary, inspect
from tests.support.dists import make_wheel
from tests.wheels.samples import AARCH64, ARMV6, ARMV7, elf

EXTENSION = "demo/fast.cpython-311-arm-linux-gnueabihf.so"
EM_X86_64, EM_XTENSA, EM_BPF = 62, 94, 247


@pytest.fixture
def look(tmp_path):
    def look(files, platform=ARMV7, tag="cp311-cp311-linux_armv7l", requires=()):
        path = make_wheel(tmp_path, "demo", "1.0", files, requires, tag)
        with open_wheel(path, path.name, Settings()) as wheel:
            found = inspect(wheel, platform, tmp_path / "scratch")
            subject = Subject(wheel, found, platform)
            warnings = tuple(each.warning for check in CHECKS for each in check(subject))
        facts = {name: getattr(found, name) for name in dir(found) if name[0] != "_"}
        return SimpleNamespace(**facts, warnings=warnings)

    return look


def kinds(inspection):
    return [warning.kind for warning in inspection.warnings]


def unfit_reason(found):
    return next((warning.message for warning in found.warnings if warning.is_fatal), None)


def for_machine(name, machine):
    return elf(name)[:18] + struct.pack("<H", machine) + elf(name)[20:]


def test_an_extension_and_what_it_needs(look):
    found = look({EXTENSION: elf("extension"), "demo/libembed.so": elf("importer")})
    needed = ("libhelper.so.1", "libc.so.6")
    assert found.binaries[0] == Binary(EXTENSION, needed, None, ("$ORIGIN/lib", "/opt"), True)
    assert found.extensions == (EXTENSION,)
    assert found.external_libraries == ("libc.so.6", "libhelper.so.1")
    assert found.glibc_needed == (2, 25)
    assert (found.warnings, found.foreign, unfit_reason(found)) == ((), (), None)


def test_a_carried_library_is_not_external(look):
    found = look({EXTENSION: elf("extension"), "demo/lib/libhelper.so.1.2": elf("armv7")})
    assert found.external_libraries == ("libc.so.6",)


def test_a_64_bit_extension(look):
    found = look({"fast.abi3.so": elf("aarch64")}, AARCH64)
    assert (found.extensions, found.warnings, found.fits_armv6) == (("fast.abi3.so",), (), False)


@pytest.mark.parametrize(
    ("name", "platform", "words", "fits_armv6"),
    [
        ("armv6", ARMV7, None, True),
        ("armv7", ARMV7, None, False),
        ("armv7-neon", ARMV7, None, False),
        ("armv8-neon", ARMV7, ": ARMv8 FP, ARMv8 NEON in", False),
        ("armv8", ARMV7, ": ARMv8, ", False),
        ("armv6", ARMV6, None, True),
        ("armv6-vfpv3", ARMV6, ": VFPv3 in", False),
        ("armv7", ARMV6, ": ARMv7, ", False),
    ],
)
def test_cpu_attributes(look, name, platform, words, fits_armv6):
    found = look({"demo/lib.so": elf(name)}, platform)
    assert found.fits_armv6 is fits_armv6
    assert kinds(found) == (["cpu"] if words else [])
    if words:
        assert words in found.warnings[0].message
        assert "instructions" in unfit_reason(found)


@pytest.mark.parametrize(
    ("content", "machine"),
    [
        (elf("aarch64"), "aarch64"),
        (elf("soft-float"), "soft-float arm"),
        (for_machine("aarch64-static", EM_X86_64), "x86_64"),
        (for_machine("armv7", EM_XTENSA), "32-bit xtensa"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_binaries(look, content, machine):
    found = look({"demo/tool": content})
    assert [(each.path, each.machine) for each in found.foreign] == [("demo/tool", machine)]
    assert not found.binaries
    assert f"demo/tool ({machine})" in unfit_reason(found)


@pytest.mark.parametrize(
    "files",
    [
        {"firmware.elf": elf("cortex-m")},
        {"firmware.elf": for_machine("aarch64-static", EM_XTENSA)},
        {"probe.o": for_machine("object", EM_BPF)},
        {"demo/tests/sample.so": elf("soft-float")},
        {"lib/armel/libx.so": elf("soft-float"), "lib/armhf/libx.so": elf("armv7")},
        {"magic": b"\x7fELF", "text": b"\x7fELF" + b"x" * 100},
    ],
)
def test_elf_files_that_are_only_data(look, files):
    found = look(files)
    assert (found.foreign, found.warnings) == ((), ())


def test_an_extension_is_never_test_data(look):
    assert look({"demo/tests/fast.so": elf("aarch64")}).foreign


def test_small_pages_warn_but_do_not_disqualify(look):
    found = look({"lib.so": elf("small-pages")})
    assert (kinds(found), unfit_reason(found)) == (["page-size"], None)


def test_a_program_for_several_machines_may_have_the_machine_in_its_name(look):
    assert not look({"demo/pulse": elf("armv7"), "demo/pulse64": elf("aarch64")}).foreign
    assert look({"demo/pulse": elf("armv7"), "demo/other64": elf("aarch64")}).foreign


def test_native_and_foreign_code_under_a_pure_tag(look):
    assert kinds(look({"lib.so": elf("armv7")}, tag="py3-none-any")) == ["pure"]
    assert "tagged pure" in unfit_reason(look({"a.so": elf("aarch64")}, tag="py3-none-any"))


def test_empty_wheels(look):
    assert unfit_reason(look({})) == "It is empty."
    assert kinds(look({}, requires=["pytest; extra == 'test'"])) == ["empty"]
    assert kinds(look({}, requires=["the-real-package"])) == []
    assert kinds(look({"demo-1.0.data/scripts/run": "#!"})) == []


def test_glibc_versions_compare_as_numbers(look):
    old = msgspec.structs.replace(ARMV7, glibc="2.9")
    assert "needs glibc 2.25" in unfit_reason(look({EXTENSION: elf("extension")}, old))


def test_modules_from_names_alone():
    names = [
        "PIL/_webp.cpython-311-x86_64-linux-gnu.so",
        "a/_rust.abi3.so",
        "a/libsass.abi3.so",
        "a/b/__init__.cpython-39-arm-linux-gnueabihf.so",
        "a-1.0.data/platlib/plain.so",
        "a/libllama.so",
        "a/libz.so.1",
        "pillow.libs/tiff.so",
        "a/b.py",
    ]
    assert compiled_modules(names).keys() == {"PIL._webp", "a._rust", "a.libsass", "a.b", "plain"}


def test_a_library_without_section_headers_still_shows_its_needs():
    data = bytearray(elf("extension"))
    data[32:36], data[48:52] = bytes(4), bytes(4)
    assert read_elf(io.BytesIO(data)).needed == ["libhelper.so.1", "libc.so.6"]


def test_attributes_that_point_at_themselves_end():
    data = bytearray(elf("armv7"))
    at = data.index(b"aeabi\0")
    data[at - 4 : at + 5] = bytes(4) + b"other"
    assert read_elf(io.BytesIO(data)).arm_attributes == {}


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(st.integers(20, 10**4), st.sampled_from([0, 1, 127, 255]), max_size=12))
def test_malformed_elf_never_raises(edits):
    data = bytearray(elf("extension"))
    for at, value in edits.items():
        data[20 + at % (len(data) - 20)] = value
    found = read_elf(io.BytesIO(data))
    assert found is None or found.machine.endswith("arm")


def test_pyelftools_is_imported_only_when_needed():
    code = "import sys, builder.wheels.compare; sys.exit('elftools' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
