"""Wheelhouses of whole run-time trees."""

import tomllib
from pathlib import Path

from packaging.pylock import Pylock

from tests.support.dists import make_sdist
from tests.support.index import Reply
from tests.support.projects import extension_sdist, tiny_project
from tests.support.wheelhouse import install_and_run

ELF = Path(__file__).parents[1] / "wheels/elf"
FOR_THE_TARGET = "cp311-cp311-linux_armv7l"


def wheels(folder):
    return sorted("-".join(path.name.split("-")[:2]) for path in folder.glob("*.whl"))


def causes(ran):
    return {r["package"]: (r["failure"] or {}).get("cause") for r in ran.records}


def test_pip_installs_the_tree_in_the_target_and_the_lock_gives_it_again(cli, shelf, warm_cache):
    shelf.wheel("app", "1", requires=["fast[more]", "absent; platform_machine == 'x86_64'"])
    native = {"includes": "const char *zlibVersion(void);", "expression": "*zlibVersion()"}
    requires = ["leaf; extra == 'more'"]
    shelf.add(
        extension_sdist(
            shelf.folder, "fast", "1", flags="-l:libz.so.1", requires=requires, **native
        )
    )
    shelf.wheel("leaf", "1")
    ran = cli.run("app", "--deps")
    assert (ran.status, causes(ran)) == (0, {"fast": None})
    assert wheels(ran.folder) == ["app-1", "fast-1", "leaf-1"]
    assert ran.stderr.count("sudo apt install zlib1g\n") == 1

    text = (ran.folder / "pylock.toml").read_text()
    lock = Pylock.from_dict(tomllib.loads(text))
    assert [p.wheels[0].path for p in lock.packages] == sorted(
        p.name for p in ran.folder.glob("*.whl")
    )
    assert lock.packages[1].wheels[0].hashes == {"sha256": ran.record["wheel"]["sha256"]}

    code = "import app, leaf, _fast; print(chr(_fast.value))"
    status, output = install_and_run(warm_cache, ran.folder, ["zlib1g"], "-f . -r pins.txt", code)
    assert (status, output[-1]) == (0, "1"), output

    moved = ran.folder.rename(cli.folder / "moved")
    again = cli.run("-r", "moved/pylock.toml", "--deps", "--no-index")
    assert (again.status, again.records) == (0, ran.records)
    assert (again.folder / "pylock.toml").read_text() == (moved / "pylock.toml").read_text()
    assert "sudo apt install zlib1g\n" in again.stderr


def test_the_built_wheel_overrules_what_was_presumed(cli, shelf):
    shelf.sdist("top", "1", requires=["real", "lib<2"])
    shelf.wheel("top", "1", requires=["presumed", "lib"], tag="cp311-cp311-win_amd64")
    shelf.sdist("presumed", "1", build="import time; time.sleep(600)")
    for name, version in [("real", "1"), ("lib", "1"), ("lib", "2")]:
        shelf.wheel(name, version)
    ran = cli.run("top", "--deps", "-j2")
    assert (ran.status, causes(ran)) == (0, {"top": None})
    assert "presumed==1: " in ran.stderr
    assert wheels(ran.folder) == ["lib-1", "real-1", "top-1"]

    again = cli("run", "top", "--deps", "--offline")
    assert "top      1        built earlier" in again.stdout
    assert "presumed" not in again.stderr and "importing" not in again.stderr


def test_a_requirement_that_cannot_be_met_does_not_build_every_release(cli, shelf):
    for version in "123456":
        shelf.sdist("needy", version, requires=["absent"])
    ran = cli.run("needy", "--deps")
    built = [record["version"] for record in ran.records if record["wheel"]]
    assert (built, causes(ran)["absent"]) == (["6", "5", "4"], "not-found")
    assert wheels(ran.folder) == ["needy-6"]


def test_what_fails_is_set_aside_and_the_rest_is_gathered(cli, shelf, index):
    shelf.wheel("app", "1", requires=["broken[x]", "x86", "clash<2", "fine", "down"])
    shelf.sdist("broken", "1", build="sys.exit(1)")
    shelf.wheel("x86", "1", tag="cp311-cp311-manylinux2014_x86_64")
    for name, version in [("clash", "1"), ("clash", "2"), ("fine", "1")]:
        shelf.wheel(name, version)
    index.always("/simple/down/", Reply(503))
    ran = cli.run("app", "clash>=2", "tpyo==1", "--deps", "--retries", "0")
    assert causes(ran) == {
        "broken": "build-error",
        "x86": "no-sdist",
        "clash": "unresolvable",
        "down": "index-unavailable",
        "tpyo": "not-found",
    }
    assert (ran.status, wheels(ran.folder)) == (1, ["app-1", "fine-1"])
    assert (ran.folder / "tpyo-1-bookworm-armv7l.log").exists()
    assert not (ran.folder / "pylock.toml").exists()
    assert "the extra" not in ran.stderr


def test_an_index_that_is_down_is_worth_a_retry(cli, index):
    index.always("/simple/*", Reply(503))
    ran = cli.run("a", "b", "c", "d", "--deps", "--retries", "0")
    assert ran.status == 3
    assert causes(ran) == dict.fromkeys("abcd", "index-unavailable")


def test_unfit_wheels_are_passed_over_for_the_source(cli, shelf):
    shelf.wheel("empty", "1", files={})
    shelf.wheel("foreign", "1", files={"foreign.so": (ELF / "aarch64.elf").read_bytes()})
    shelf.wheel(
        "neon", "1", files={"neon.so": (ELF / "armv8-neon.elf").read_bytes()}, tag=FOR_THE_TARGET
    )
    shelf.sdist("empty", "1")
    shelf.wheel("neon", "0.9")
    ran = cli.run("empty", "foreign", "neon", "--deps")
    assert causes(ran) == {"empty": None, "foreign": "unresolvable"}
    assert wheels(ran.folder) == ["empty-1", "neon-0.9"]
    for reason in ("it is empty", "is tagged pure but holds code", "it uses instructions"):
        assert reason in ran.stderr


def test_the_libraries_that_published_wheels_need_are_looked_up_in_debian(cli, shelf):
    sample = (ELF / "extension.elf").read_bytes().replace(b"PyInit_", b"helper_")
    needs = {"known": b"libyaml-0.so.2", "dated": b"libssl.so.1.1\0", "odd": b"libhelper.so.1"}
    for name, soname in needs.items():
        files = {f"lib{name}.so": sample.replace(b"libhelper.so.1", soname)}
        shelf.wheel(name, "1", files=files, tag=FOR_THE_TARGET)
    shelf.wheel("dated", "0.9")
    ran = cli("run", *needs, "--deps")
    assert (ran.status, wheels(ran.folder)) == (0, ["dated-0.9", "known-1", "odd-1"])
    assert "sudo apt install libyaml-0-2\n" in ran.stdout
    assert "it needs libssl.so.1.1, of which the target has another version" in ran.stderr
    assert "odd 1: libodd.so needs libhelper.so.1, which no package" in ran.stderr


def test_no_binary_and_prefer_binary(cli, shelf):
    shelf.wheel("lib", "1")
    shelf.wheel("other", "1")
    shelf.sdist("lib", "2")
    assert cli.run("lib", "--deps", "--prefer-binary").records == []
    shelf.wheel("lib", "2")
    ran = cli.run("lib", "other", "--deps", "--no-binary", ":all:", "--only-binary", "other", "-U")
    assert (ran.status, causes(ran)) == (0, {"lib": None})
    assert wheels(ran.folder) == ["lib-2", "other-1"]


def test_wheels_that_only_an_earlier_lock_listed_go(cli, shelf):
    shelf.wheel("first", "1", requires=["built"])
    shelf.sdist("built", "1")
    shelf.wheel("second", "1")
    assert cli.run("first", "--deps").status == 0
    files = sorted(path.name for path in cli.run("second", "--deps").folder.iterdir())
    assert files == ["pins.txt", "pylock.toml", "second-1-py3-none-any.whl"]
    assert cli("verify", "--no-rebuild", "wheelhouse").status == 0


def test_hashes_hold_for_the_whole_tree(cli, shelf):
    app = shelf.wheel("app", "1", requires=["unlisted", "swapped"])
    shelf.wheel("unlisted", "1")
    shelf.wheel("swapped", "1")
    (cli.folder / "r.txt").write_text(f"app==1 --hash={app}\nswapped==1 --hash={app}\n")
    ran = cli.run("-r", "r.txt", "--deps")
    assert causes(ran) == {"unlisted": "hash-mismatch", "swapped": "hash-mismatch"}
    assert wheels(ran.folder) == ["app-1"]


def test_a_folder_and_an_archive_without_a_version_bring_their_trees(cli, shelf, index):
    project = cli.folder / "project"
    project.mkdir()
    for name, text in tiny_project("mine", "3", requires=["leaf; extra == 'x'"]).items():
        (project / name).write_text(text)
    files = tiny_project("theirs", "2", requires=["mine"]) | {"PKG-INFO": ""}
    archive = make_sdist(shelf.folder, "theirs", "2", files, "zip").rename(
        shelf.folder / "main.zip"
    )
    shelf.wheel("leaf", "1")
    (cli.folder / "pylock.toml").write_text("# the user's own")
    ran = cli.run("./project[x]", f"theirs @ {index.add(archive)}", "--deps", "-w", ".")
    assert (ran.status, wheels(cli.folder)) == (0, ["leaf-1", "mine-3", "theirs-2"]), ran.stderr
    assert (cli.folder / "pylock.toml").read_text() == "# the user's own"
    assert (cli.folder / "pylock.wheelhouse.toml").exists()


def test_what_may_be_right_is_a_warning_and_numpy_is_mended(cli, shelf, tmp_path):
    shelf.wheel("board", "1", "raise RuntimeError('Only on a Raspberry Pi!')")
    shelf.wheel("fine", "1", f"import os, numpy; assert not os.path.exists({str(tmp_path)!r})")
    for version in ("1.26", "2.2"):
        shelf.wheel("numpy", version, f"VERSION = {version!r}")
    check = "import numpy\\nif numpy.VERSION != %r: raise ValueError('numpy.dtype size changed')"
    build = f'import numpy; files["maths.py"] = "{check}" % numpy.VERSION'
    shelf.sdist("maths", "1", build_requires=["numpy"], requires=["numpy<2"], build=build)
    ran = cli.run("board", "fine", "maths", "--deps")
    assert ran.status == 0 and (ran.folder / "pylock.toml").exists(), ran.stderr
    assert "RuntimeError: Only on a Raspberry Pi" in ran.stderr
    assert "compiled for NumPy 2.2, and the wheelhouse holds 1.26" in ran.stderr
    assert [pin["version"] for pin in ran.record["build_requirements"]] == ["1.26"]
    assert "fine     1        published\n" in ran.stderr
    assert cli("run", "board", "--deps", "--strict").status == 1


def test_newer_code_is_taken_only_if_it_imports_on_the_targets_cpu(cli, shelf):
    armv8 = {"flags": "-march=armv8-a+crc+simd", "includes": "#include <arm_acle.h>"}
    for name, runs_it in (("picks", 0), ("insists", 1)):
        expression = f"(Py_IsInitialized() == {runs_it} ? __crc32w((long)self, 1) : 0)"
        sdist = extension_sdist(cli.folder, name, "1", expression=expression, **armv8)
        shelf.add(cli.run(sdist).wheel)
    ran = cli.run("picks", "insists", "--deps", "-w", "out")
    assert (wheels(cli.folder / "out"), causes(ran)) == (["picks-1"], {"insists": "unresolvable"})
    assert "warning (cpu): wheelhouse: picks 1" in ran.stderr


def test_limits_hold_while_the_wheels_are_installed(cli, shelf):
    shelf.wheel("vast", "1", "x = [" + "(1, [2]), " * 10**6 + "]")
    ran = cli.run("vast", "--deps", "--memory", "200M")
    assert (ran.status, "needed more than 200.0 MB" in ran.stderr) == (1, True)
