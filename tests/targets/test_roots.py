import os

import pytest
from packaging.tags import Tag

from builder.errors import UsageError
from builder.events import ignore
from builder.pipeline.context import open_context
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.definition import all_targets, load_target
from builder.util.trees import link_tree, resolve_inside
from builder.util.userfiles import shipped_dir


@pytest.fixture
def ctx(warm_cache):
    with (
        open_context(Settings(cache_dir=warm_cache), load_target(DEFAULT_TARGET)) as ctx,
    ):
        yield ctx


def test_the_shipped_targets():
    found = {(t.name, t.platform.machine, t.platform.python_series) for t in all_targets()}
    assert found == {
        (f"{suite}-{machine}", machine, python)
        for suite, python in (("bullseye", "3.9"), ("bookworm", "3.11"), ("trixie", "3.13"))
        for machine in ("armv6l", "armv7l", "aarch64")
        if (suite, machine) != ("bullseye", "armv6l")
    } | {("trixie-riscv64", "riscv64", "3.13")}


def test_the_example_target_is_sound():
    target = load_target(str(shipped_dir() / "examples/raspios-bookworm-armv6l.toml"))
    assert (target.platform.machine, len(target.sources)) == ("armv6l", 2)


def test_tags_stop_at_the_targets_glibc():
    ranks = load_target("bullseye-armv7l").platform.tag_ranks()
    assert Tag("cp39", "cp39", "manylinux_2_31_armv7l") in ranks
    assert Tag("cp39", "cp39", "manylinux_2_32_armv7l") not in ranks
    assert ranks[Tag("cp38", "abi3", "linux_armv7l")] < ranks[Tag("py3", "none", "any")]


def test_a_misspelt_key_names_the_file_and_the_correction(tmp_path):
    text = (shipped_dir() / "targets/trixie-armv7l.toml").read_text()
    (tmp_path / "mine.toml").write_text(text.replace("glibc =", "glbic ="))
    with pytest.raises(UsageError, match=r"mine\.toml: platform: unknown key `glbic`") as caught:
        load_target(str(tmp_path / "mine.toml"))
    assert caught.value.hint == "Did you mean glibc?"


def test_a_root_has_what_dpkg_would_have_configured(ctx):
    root = ctx.preparer.build_root([], ignore).root.path
    for path in ("/bin/sh", "/usr/bin/cc", "/usr/bin/c++", "/usr/bin/awk", "/usr/bin/which"):
        assert resolve_inside(root, path).is_file()
    assert b"libz.so.1" in (root / "etc/ld.so.cache").read_bytes()
    assert (root / "usr/lib/python3.11/__pycache__/os.cpython-311.pyc").is_file()


def test_packages_cannot_link_each_other_out_of_a_root(tmp_path):
    for name in ("outside", "root", "first", "second/door"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "first/door").symlink_to(tmp_path / "outside")
    (tmp_path / "second/door/file").touch()
    for name in ("first", "second"):
        link_tree(tmp_path / name, tmp_path / "root")
    assert not os.listdir(tmp_path / "outside")
    assert resolve_inside(tmp_path / "root", "/door/file").is_file()


@pytest.mark.parametrize(
    ("kind", "name", "package"),
    [
        ("header", "ffi.h", "libffi-dev"),
        ("header", "alsa/asoundlib.h", "libasound2-dev"),
        ("header", "libxml/parser.h", "libxml2-dev"),
        ("header", "config.h", None),
        ("library", "usb-1.0", "libusb-1.0-0-dev"),
        ("soname", "libopenblas.so.0", "libopenblas0-pthread"),
        ("soname", "libsystemd.so.0", "libsystemd0"),
        ("pkg-config", "libsystemd", "libsystemd-dev"),
        ("cmake", "Eigen3", "libeigen3-dev"),
        ("cmake", "OpenSSL", "libssl-dev"),
        ("program", "pg_config", "libpq-dev"),
        ("program", "curl-config", "libcurl4-openssl-dev"),
        ("prose", "jpeg", "libjpeg62-turbo-dev"),
        ("prose", "no-such-thing", None),
    ],
)
def test_the_best_provider_in_the_real_contents_index(ctx, kind, name, package):
    providers = ctx.preparer.contents().providers(kind, name)
    assert (providers[0].package if providers else None) == package
