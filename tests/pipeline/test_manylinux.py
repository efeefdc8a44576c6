"""Wheels that carry their libraries."""

from builder.wheels.pages import for_larger_pages
from tests.support.projects import extension_sdist
from tests.wheelhouse.test_piwheels import LINKED

PAGE = 16384
TOOLS = ("auditwheel==6.8.2", "packaging==25.0", "patchelf==0.17.2.4", "pyelftools==0.32")


def test_the_wheel_has_its_library_and_needs_none_on_the_board(cli, publish, mirror):
    mirror(*TOOLS)
    publish("linked", make=extension_sdist, **LINKED)
    test = "python -c 'import _linked; print(chr(_linked.value))' && ! ls /usr/lib/*/libyaml*"

    ran = cli.run("linked", "--manylinux", "--apt", "libyaml-dev", "--test-command", test)

    assert "manylinux_2_" in ran.wheel.name and ran.record["test"]["lines"][0] == "0"
    assert (ran.record["apt_dependencies"], ran.warnings) == ([], {})
    assert ran.record["wheel"]["debian_packages"] == ["libyaml-0-2"]
    on_pi5 = cli("shell", ran.folder, "--test-on", "pi5", "--", test)
    assert (on_pi5.status, on_pi5.stdout.split()[0]) == (0, "0"), on_pi5
    assert cli("verify", ran.record_file).status == 0


def test_a_library_is_laid_out_once_and_a_damaged_one_never(warm_cache):
    library = next(warm_cache.glob("trees/roots/*/tree/usr/lib/arm-*hf/libexpat.so.1.8.*"))
    data = library.read_bytes()
    assert (realigned := for_larger_pages(data, PAGE))
    assert for_larger_pages(realigned, PAGE) is None
    assert for_larger_pages(data[:200], PAGE) is None


def test_a_pure_wheel_is_left_alone(cli, publish):
    publish("plain")
    assert cli.run("plain", "--manylinux").wheel.name == "plain-1.0-py3-none-any.whl"
