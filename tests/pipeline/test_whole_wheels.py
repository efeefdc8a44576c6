"""A wheel that lacks something is repaired, or says what it lacks."""

import textwrap

import pytest

from tests.support.dists import make_wheel
from tests.support.projects import c_module, extension_sdist, tiny_project

PUBLISHED = "cp311-cp311-manylinux2014_x86_64"


def test_an_entry_point_with_no_code(cli, publish):
    build = "files = {dist_info() + '/entry_points.txt': '[console_scripts]\\nrun = gone.cli:main'}"
    publish("hollow", build=build, requires=["other"])
    assert "entry point in gone" in cli.run("hollow==1.0").warnings["empty"]


def test_only_python_modules_that_the_wheel_imports_are_missed(cli, publish, index, tmp_path):
    theirs = {f"part/{name}.py": "" for name in ("__init__", "needed", "unused")}
    index.add(make_wheel(tmp_path, "part", "1.0", theirs))
    publish("part", build="files['part/__init__.py'] = 'from .needed import thing'")
    ran = cli.run("part==1.0")
    assert (ran.cause, ": part.needed. So" in ran.warnings["missing-modules"]) == (
        "bad-wheel",
        True,
    )


@pytest.mark.parametrize(
    ("theirs", "ours", "missed"),
    [("openblas", "m", "openblas"), ("openblas", "lapack", ""), ("harfbuzz", "raqm", "")],
)
def test_a_library_of_the_published_wheel(cli, publish, index, tmp_path, theirs, ours, missed):
    def linking_to(name, library):
        build = f"""
            run('gcc -shared _slow.c -I/usr/include/python3.11 -o {library}')
            files.update(compile_extension('_slow', '-L. -Wl,--no-as-needed -l:{library}'))
        """
        publish(name, build=build, files={"_slow.c": c_module("_slow")})
        return cli.run(f"{name}==1.0")

    carried, module = f"lib{theirs}-0a1b2c3d.so", "_slow.cpython-311-arm-linux-gnueabihf.so"
    binary = linking_to("fast", carried).member(module, text=False)
    files = {module: binary, f"slow.libs/{carried}": ""}
    index.add(make_wheel(tmp_path, "slow", "1.0", files, tag=PUBLISHED))
    warning = linking_to("slow", f"lib{ours}.so.9").warnings.get("degraded", "")
    assert warning.rpartition(": ")[2].rstrip(".") == missed


@pytest.mark.parametrize(
    "code",
    [
        "import ctypes; ctypes.CDLL('libsodium.so.23')",
        "from ctypes.util import find_library; find_library('sodium')",
        "import ctypes.util\nfor name in ('sodium', 'a.dll'): ctypes.util.find_library(name)",
    ],
)
def test_a_library_that_is_opened_as_the_code_runs(cli, publish, code):
    publish("opener", build=f"files['opener.py'] = {code!r}")
    assert cli.run("opener==1.0").record["apt_dependencies"] == ["libsodium23"]


def test_a_name_may_have_dots_and_a_comment_names_no_library(cli, publish):
    code = """
        import ctypes.util
        name = 'usb-1.0'  # CDLL('libusb.so') would do on FreeBSD.
        ctypes.util.find_library(name)
    """
    publish("opener", build=f"files['opener.py'] = {textwrap.dedent(code)!r}")
    assert cli.run("opener==1.0").record["apt_dependencies"] == ["libusb-1.0-0"]


def test_an_extension_under_another_name_was_not_dropped(cli, publish):
    build = """
        print("building 'fast' extension")
        files.update(compile_extension('_moved'))
    """
    publish("moved", build=build, files={"_moved.c": c_module("_moved")})
    assert cli.run("moved==1.0").warnings == {}


def test_the_projects_external_table_is_asked_first(cli, publish):
    build = "assert os.path.exists('/usr/include/yaml.h'), 'no luck'"
    pyproject = tiny_project("outer", "1.0")["pyproject.toml"]
    pyproject += '[external]\nhost-requires = ["dep:generic/libyaml"]\n'
    publish("outer", build=build, files={"pyproject.toml": pyproject})
    assert cli.run("outer==1.0").record["recipe"]["apt"] == ["libyaml-dev"]


def test_a_silent_pkg_config_probe_is_read(cli, publish):
    publish("quiet", build="assert not os.system('pkg-config --exists yaml-0.1'), 'no luck'")
    assert cli.run("quiet==1.0").record["recipe"]["apt"] == ["libyaml-dev"]


def test_debians_build_depends_are_asked(cli, publish):
    publish("pyyaml", build="assert os.path.exists('/usr/include/yaml.h'), 'no luck'")
    (repair,) = cli.run("pyyaml==1.0").record["repairs"]
    assert (repair["recipe"]["apt"], "python3-yaml" in repair["remedy"]) == (["libyaml-dev"], True)


@pytest.mark.parametrize("platform", ["manylinux1_armv7l", "manylinux_2_31_x86_64"])
def test_a_forced_tag_is_replaced(cli, publish, platform):
    publish("forced", build=f"tag = 'py3-none-{platform}'")
    ran = cli.run("forced==1.0")
    assert ran.wheel.name == "forced-1.0-py3-none-linux_armv7l.whl"
    assert [repair["kind"] for repair in ran.record["repairs"]] == ["tag"]
    assert cli("verify", ran.record_file, env={"BUILDER_NO_REPAIR": 1}).status == 0


def test_an_x86_flag_is_named_with_no_retry(cli, publish):
    publish("wide", make=extension_sdist, flags="-m64")
    record = cli.run("wide==1.0").record
    assert ("-m64" in record["failure"]["message"], record["repairs"]) == (True, [])


def test_a_config_setting_may_look_like_a_flag(cli, publish):
    publish("keyed", build="files['seen'] = repr(config_settings)")
    assert cli.run("keyed==1.0", "-C--build-option=-q").member("seen") == "{'--build-option': '-q'}"
