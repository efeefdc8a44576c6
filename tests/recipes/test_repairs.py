import tomllib

import pytest

from tests.support.dists import make_wheel
from tests.support.projects import c_module, extension_sdist

NEEDS_YAML = {
    "make": extension_sdist,
    "includes": "#include <yaml.h>",
    "expression": "yaml_get_version_string()",
    "flags": "-lyaml",
}


def remedies(ran):
    return [repair["remedy"] for repair in ran.record["repairs"] if repair["kept"]]


def attempts(ran):
    return sum("Using a sandbox" in line for line in ran.log)


def test_a_missing_header_is_found_announced_and_remembered(cli, publish):
    publish("needy", **NEEDS_YAML)

    ran = cli.run("needy==1.0")

    assert remedies(ran) == ["the Debian package libyaml-dev"]
    assert ran.record["apt_dependencies"] == ["libyaml-0-2"]
    assert ran.record["warnings"] == []
    assert "libyaml-dev" in {package["name"] for package in ran.record["debian_packages"]}
    assert any(line.startswith("Repairing: The header yaml.h") for line in ran.log)
    assert "sudo apt install libyaml-0-2" in ran.stderr
    again = cli.run("needy==1.0", "--rebuild")
    assert (attempts(again), remedies(again)) == (1, remedies(ran))
    assert cli("verify", ran.record_file).status == 0

    printed = "\n".join(line for line in ran.stderr.splitlines() if line.startswith("    "))
    assert tomllib.loads(printed) == {
        "package": "needy",
        "versions": "==1.0",
        "apt": ["libyaml-dev"],
    }
    cli.write_config("recipes/needy.toml", printed)
    assert cli.run("needy==1.0", "--no-repair").record["wheel"] == ran.record["wheel"]


def test_without_repair_the_package_is_named_and_no_other_build_sees_it(cli, publish):
    publish("plain", **NEEDS_YAML)
    assert cli.run("plain==1.0", "--no-repair", "--apt", "libyaml-dev").status == 0
    ran = cli.run("plain==1.0", "--no-repair")
    assert (ran.cause, attempts(ran)) == ("missing-system-package", 1)
    assert "--apt libyaml-dev" in ran.record["failure"]["hint"]
    assert "no-such-package" in cli.run("plain==1.0", "--apt", "no-such-package").stderr


@pytest.mark.parametrize(
    "build",
    [
        "run('pkg-config --print-errors --exists yaml-0.1')",
        "open('m.c', 'w').write('int main() {}'); run('gcc m.c -lyaml')",
        "os.path.exists('/usr/include/yaml.h') or sys.exit('Error: could not find libyaml')",
    ],
)
def test_other_ways_of_missing_a_library(cli, publish, build):
    publish("seeker", build=build)
    assert remedies(cli.run("seeker==1.0")) == ["the Debian package libyaml-dev"]


def test_libraries_that_are_named_together_are_added_together(cli, publish):
    build = """
        if not all(map(os.path.exists, ['/usr/include/yaml.h', '/usr/include/lzma.h'])):
            sys.exit('Please make sure the libyaml and liblzma development packages are installed.')
    """
    publish("pair", build=build)
    assert remedies(cli.run("pair==1.0")) == ["the Debian packages libyaml-dev, liblzma-dev"]


def test_a_missing_program_and_then_a_shared_library(cli, publish):
    publish("user", build="run('m4 --version'); import ctypes; ctypes.CDLL('libyaml-0.so.2')")
    ran = cli.run("user==1.0")
    assert remedies(ran) == ["the Debian package m4", "the Debian package libyaml-0-2"]


def test_a_header_that_no_package_has_is_the_packages_fault(cli, publish):
    publish("dated", make=extension_sdist, includes='#include "longintrepr.h"')
    ran = cli.run("dated==1.0")
    assert (ran.cause, ran.record["repairs"]) == ("build-error", [])
    assert "longintrepr.h" in ran.record["failure"]["message"]


def test_a_repair_that_does_not_help_is_taken_back(cli, publish):
    build = """
        subprocess.call('echo "#include <yaml.h>" | gcc -E - >/dev/null', shell=True)
        raise ValueError('the real trouble')
    """
    publish("misleading", build=build)
    ran = cli.run("misleading==1.0")
    assert ran.cause == "build-error"
    assert "the real trouble" in ran.record["failure"]["message"]


def test_a_library_is_added_rather_than_downloaded(cli, publish, index):
    build = f"""
        if subprocess.call('pkg-config --exists yaml-0.1', shell=True):
            print('-- Looking for libyaml - not found')
            import urllib.request; urllib.request.urlopen('{index.origin}/yaml.tgz')
    """
    publish("bundler", build=build)
    assert remedies(cli.run("bundler==1.0")) == ["the Debian package libyaml-dev"]


def test_a_dropped_extension_is_repaired_or_reported(cli, publish):
    build = """
        print("building '_extra' extension")
        try:
            files.update(compile_extension('_extra'))
        except SystemExit:
            print('going on without it')
    """
    publish(
        "quiet", build=build, files={"_extra.c": c_module("_extra", includes="#include <yaml.h>")}
    )
    assert "_extra" in cli.run("quiet==1.0", "--no-repair").warnings["dropped-extension"]
    assert cli.run("quiet==1.0").wheel.name.endswith("linux_armv7l.whl")


def test_tools_of_the_releases_time_but_not_older_than_its_python(cli, publish, index, tmp_path):
    for version, year in (("1.0", 2014), ("2.0", 2022), ("3.0", 2025)):
        wheel = make_wheel(tmp_path, "tool", version, {"tool.py": f"V = {version}"})
        index.add(wheel, uploaded=f"{year}-06-01T00:00:00Z")
    build = "import tool; assert tool.V < 3, 'too new'"
    publish("aged", build_requires=["tool"], build=build, uploaded="2015-01-01T00:00:00Z")
    ran = cli.run("aged==1.0")
    assert [pin["version"] for pin in ran.record["build_requirements"]] == ["2.0"]


def test_a_module_is_installed_only_if_the_package_names_it(cli, publish, index, tmp_path):
    index.add(make_wheel(tmp_path, "helper", "1.0", {"helper.py": ""}))
    publish("forgetful", build="import helper", files={"requirements.txt": "helper>=1"})
    publish("misplaced", build="import helper", files={"tools/helper.py": ""})

    ran = cli.run("misplaced==1.0")

    assert (ran.cause, ran.record["repairs"]) == ("build-error", [])
    assert not any("helper" in path for path in index.paths)
    hint = ran.record["failure"]["hint"]
    assert 'build-requires = ["helper"]' in hint
    cli.write_config("recipes/misplaced.toml", hint.split("`")[1])
    assert cli.run("misplaced==1.0").status == 0
    assert remedies(cli.run("forgetful==1.0")) == ["helper"]


def test_a_repair_that_cannot_be_made_gives_its_own_failure(cli, publish):
    publish("cython", build="sys.exit('Error: the tool is broken')")
    publish("hopeful", build="import Cython")
    failure = cli.run("hopeful==1.0").record["failure"]
    assert "the tool is broken" in failure["message"]
    assert "build-requires" not in failure["hint"]


def test_c_that_compiles_only_permissively_is_a_warning(cli, publish):
    refusal = "m.c:1:1: {}: passing argument 1 of function 'f' [-Wincompatible-pointer-types]"
    build = f"""
        if '-fpermissive' not in open(glob.glob('/usr/lib/gcc/*/specs')[0]).read():
            sys.exit({refusal.format("error")!r})
        print({refusal.format("warning")!r})
    """
    publish("lax", build=build)
    assert "function 'f'" in cli.run("lax==1.0").warnings["compiler"]
    assert cli.run("lax==1.0", "--strict").status == 1


def test_a_build_requirement_brings_its_libraries(cli, publish, index):
    publish("linked", **NEEDS_YAML)
    build = "import _linked"
    publish("first", build_requires=["linked"], build=f"try: {build}\nexcept ImportError: exit(1)")
    assert remedies(cli.run("first==1.0")) == []

    index.add(cli.run("linked==1.0").wheel)
    ran = cli.run("first==1.0", "--rebuild", "--no-repair")

    assert ran.record["build_requirements"][0]["record"] is None
    assert (ran.status, ran.record["recipe"]) == (0, {"apt": ["libyaml-0-2"]})


def test_debians_program_stands_in_for_a_wrapper_with_no_wheel(cli, publish):
    publish("cmake", "3.99", build="sys.exit('an hour of compiling')")
    publish("modest", build_requires=["cmake>=3.18"], build="run('cmake --version')")
    publish("demanding", build_requires=["cmake>=3.90"])
    assert remedies(cli.run("modest==1.0")) == ["Debian's cmake 3.25.1"]
    assert "an hour of compiling" in cli.run("demanding==1.0").stderr


def test_a_package_that_insists_on_a_pi_is_shown_one(cli, publish):
    check = "'BCM2835' in open('/proc/cpuinfo').read() or sys.exit('This is not a Raspberry Pi')"
    publish("picky", build=check)
    ran = cli.run("picky==1.0")
    assert (remedies(ran), list(ran.warnings)) == (["a Raspberry Pi in /proc/cpuinfo"], ["board"])


def test_a_later_failure_is_reported_rather_than_the_one_that_was_mended(cli, publish):
    publish("twice", build="run('m4 --version'); tag = 'py2-none-any'")
    ran = cli.run("twice==1.0")
    assert (ran.cause, remedies(ran)) == ("bad-wheel", ["the Debian package m4"])


def test_out_of_memory_gets_one_more_attempt_with_one_job(cli, publish):
    hog = "import time; data = b'x' * 400_000_000; time.sleep(600)"
    publish("hungry", build=f"if os.cpu_count() > 1: {hog}")
    publish("starving", build=hog)
    assert remedies(cli.run("hungry==1.0", "--memory", "250M")) == ["one job"]
    ran = cli.run("starving==1.0", "--memory", "250M")
    assert (ran.cause, attempts(ran)) == ("out-of-memory", 2)


def test_a_crash_of_qemu_gets_one_more_attempt_and_blames_the_host(cli, publish):
    publish("unlucky", build="sys.exit('qemu-arm-static: QEMU internal SIGSEGV {code=MAPERR}')")
    ran = cli.run("unlucky==1.0")
    assert (ran.cause, ran.status, attempts(ran)) == ("host", 3, 2)


def test_old_c_and_a_missing_libatomic_get_their_flags(cli, publish):
    wide = "struct { char bytes[32]; } a, b; int shared;"
    source = c_module("_old", includes=wide, expression="(__atomic_load(&a, &b, 0), 1)")
    files = {"_old.c": source, "other.c": "int shared;"}
    publish("old", build="files.update(compile_extension('_old', 'other.c'))", files=files)

    ran = cli.run("old==1.0")

    assert remedies(ran) == ["-fcommon", "-latomic"]
    assert (ran.record["warnings"], ran.record["apt_dependencies"]) == ([], ["libatomic1"])


def test_a_library_that_only_another_suite_has_names_its_target(cli, publish):
    publish("recent", build="run('pkg-config --print-errors --exists girepository-2.0')")
    assert "--target trixie-armv7l" in cli.run("recent==1.0").record["failure"]["hint"]


def test_a_module_that_python_has_dropped_names_an_older_target(cli, publish):
    publish("dated", build="import collections; collections.Mapping")
    record = cli.run("dated==1.0").record
    assert (record["repairs"], "bullseye-armv7l" in record["failure"]["hint"]) == ([], True)


def test_a_library_that_is_too_old_names_a_target_that_has_it(cli, publish):
    publish("modern", build="run('pkg-config --print-errors --exists \"zlib >= 1.3\"')")
    failure = cli.run("modern==1.0").record["failure"]
    assert failure["cause"] == "missing-system-package"
    assert "--target trixie-armv7l" in failure["hint"]
