"""Wheels that carry their libraries."""

import io
import zipfile

from elftools.elf.elffile import ELFFile

from builder.wheels.pages import for_larger_pages
from tests.support.projects import extension_sdist
from tests.wheelhouse.test_piwheels import LINKED

PAGE = 16384
TOOLS = ("auditwheel==6.8.2", "packaging==25.0", "patchelf==0.17.2.4", "pyelftools==0.32")


def loads_on_large_pages(data):
    """Map the segments as a loader does with 16 KB pages, and see that none spoils another."""
    elf, pages = ELFFile(io.BytesIO(data)), {}
    loads = [segment.header for segment in elf.iter_segments("PT_LOAD")]

    def span(header):
        return range(header.p_vaddr // PAGE, (header.p_vaddr + header.p_memsz - 1) // PAGE + 1)

    for load in loads:
        pages |= dict.fromkeys(span(load), (load.p_vaddr - load.p_offset, load.p_flags))
    for relro in elf.iter_segments("PT_GNU_RELRO"):
        for page in range(relro["p_vaddr"] // PAGE, (relro["p_vaddr"] + relro["p_memsz"]) // PAGE):
            pages[page] = pages[page][0], pages[page][1] & ~1
    return all(
        shift == load.p_vaddr - load.p_offset and shift % PAGE == 0 and not load.p_flags & ~flags
        for load in loads
        for shift, flags in map(pages.get, span(load))
    )


def test_the_wheel_has_its_library_and_needs_none_on_the_board(cli, publish, mirror):
    mirror(*TOOLS)
    publish("linked", make=extension_sdist, **LINKED)
    test = "python -c 'import _linked; print(chr(_linked.value))' && ! ls /usr/lib/*/libyaml*"

    ran = cli.run("linked", "--manylinux", "--apt", "libyaml-dev", "--test-command", test)

    assert "manylinux_2_" in ran.wheel.name and ran.record["test"]["lines"][0] == "0"
    assert (ran.record["apt_dependencies"], ran.warnings) == ([], {})
    assert ran.record["wheel"]["debian_packages"] == ["libyaml-0-2"]
    with zipfile.ZipFile(ran.wheel) as wheel:
        binaries = [wheel.read(name) for name in wheel.namelist() if ".so" in name]
    assert [loads_on_large_pages(data) for data in binaries] == [True, True]
    assert cli("verify", ran.record_file).status == 0


def test_debians_own_library_needs_the_new_layout(warm_cache):
    library = next(warm_cache.glob("trees/roots/*/tree/usr/lib/arm-*hf/libexpat.so.1.8.*"))
    data = library.read_bytes()
    assert not loads_on_large_pages(data)
    assert loads_on_large_pages(realigned := for_larger_pages(data, PAGE))
    assert for_larger_pages(realigned, PAGE) is None
    assert for_larger_pages(data[:200], PAGE) is None


def test_a_pure_wheel_is_left_alone(cli, publish):
    publish("plain")
    assert cli.run("plain", "--manylinux").wheel.name == "plain-1.0-py3-none-any.whl"
