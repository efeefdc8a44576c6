"""What is checked of every wheel."""

import sys

import pytest

from builder.util.userfiles import shipped_dir
from tests.support.dists import make_wheel
from tests.support.projects import c_module, extension_sdist


def test_an_unresolved_symbol_is_a_warning_that_strict_makes_fatal(cli, publish):
    publish("loose", make=extension_sdist, includes="int nowhere(void);", expression="nowhere()")
    assert "undefined symbol: nowhere" in cli.run("loose==1.0").warnings["load"]
    for path in cli.folder.glob("wheelhouse/*"):
        path.unlink()
    ran = cli.run("loose==1.0", "--strict")
    assert (ran.status, ran.cause) == (1, "bad-wheel")
    assert not list(ran.folder.glob("*.whl"))


def test_a_library_that_was_only_in_the_build_folder_does_not_load(cli, publish):
    build = """
        open('own.c', 'w').write('int own(void) { return 1; }')
        run('gcc -shared own.c -o libown.so')
        files.update(compile_extension('_lone', '-L. -lown'))
    """
    source = c_module("_lone", includes="int own(void);", expression="own()")
    publish("lone", build=build, files={"_lone.c": source})
    assert "libown.so" in cli.run("lone==1.0").warnings["load"]


def test_instructions_beyond_the_tag(cli, publish):
    publish("keen", make=extension_sdist, flags="-mfpu=neon-fp-armv8")
    assert "cpu" in cli.run("keen==1.0").warnings


def test_a_binary_for_the_host_is_refused(cli, publish):
    with open(sys.executable, "rb") as file:
        publish(
            "stowaway",
            build="files['tool'] = open('tool', 'rb').read()",
            files={"tool": file.read()},
        )
    ran = cli.run("stowaway==1.0")
    assert ran.cause == "bad-wheel"
    assert "another machine" in ran.stderr


def test_an_empty_wheel(cli, publish):
    publish("hollow", build="files.clear()")
    ran = cli.run("hollow==1.0")
    assert (ran.cause, list(ran.warnings)) == ("bad-wheel", ["empty"])


def test_modules_that_published_wheels_have_are_missed(cli, publish, index, tmp_path):
    suffix = ".cpython-311-x86_64-linux-gnu.so"
    theirs = {f"_partial{suffix}": "", f"partial/_webp{suffix}": ""}
    index.add(
        make_wheel(tmp_path, "partial", "1.0", theirs, tag="cp311-cp311-manylinux2014_x86_64")
    )
    publish("partial", make=extension_sdist)
    assert cli.run("partial==1.0").warnings["missing-modules"].endswith(": partial._webp.")


@pytest.mark.parametrize(
    ("flags", "machines"),
    [("-march=armv6+fp -marm -nostdlib", ["armv6l", "armv7l"]), ("", ["armv7l"])],
)
def test_an_armv6_target_gives_the_names_that_the_code_allows(cli, publish, flags, machines):
    # Debian's root stands in for an ARMv6 one: with -nostdlib, none of its ARMv7 code is linked.
    definition = (shipped_dir() / "targets/bookworm-armv7l.toml").read_text()
    cli.write_config("targets/six.toml", definition.replace('"armv7l"', '"armv6l"'))
    publish("small", make=extension_sdist, flags=flags)

    assert cli.run("small==1.0", "--target", "six").status == ("armv6l" not in machines)
    ran = cli.run("small==1.0", "--target", "six", "--accept", "cpu")

    wheels = sorted(ran.folder.glob("*.whl"))
    assert [wheel.stem.rpartition("_")[2] for wheel in wheels] == machines
    assert len({wheel.read_bytes() for wheel in wheels}) == 1
    tags = [line for line in ran.member("small-1.0.dist-info/WHEEL").splitlines() if "Tag" in line]
    assert tags == [f"Tag: cp311-cp311-linux_{machine}" for machine in machines]
    assert cli("verify", ran.record_file).status == 0


def test_a_member_that_pip_has_no_place_for(cli, publish):
    publish("astray", build="files['astray-1.0.data/bin/x'] = ''")
    ran = cli.run("astray==1.0")
    assert (ran.cause, "pip refuses 'astray-1.0.data/bin/x'" in ran.stderr) == ("bad-wheel", True)


@pytest.mark.parametrize(("signal", "status"), [("SIGSEGV", 0), ("SIGKILL", 3)])
def test_an_optional_extension_that_ends_its_process(cli, publish, signal, status):
    code = f"__attribute__((constructor)) static void end(void) {{ raise({signal}); }}"
    publish("fatal", make=extension_sdist, includes=f"#include <signal.h>\n{code}")
    ran = cli.run("fatal==1.0")
    assert (ran.status, list(ran.warnings)) == (status, ["unchecked" if status else "import"])
