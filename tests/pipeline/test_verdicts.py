"""A wheel that can be shown to be broken is repaired, or fails. One that may be right is kept."""

import json
import textwrap

import pytest

from tests.support.dists import make_wheel
from tests.support.index import Reply
from tests.support.projects import c_module, extension_sdist

LOOSE = c_module("_fast", includes="int nowhere(void);", expression="nowhere()")
WITH_A_COMMAND = "[console_scripts]\ndemo = demo_cli:main\n"


def writing(files):
    return f"files.update({files!r})\n"


def verdicts(ran):
    return {each["kind"]: each.get("verdict", "warning") for each in ran.record["warnings"]}


def attempts(ran):
    return sum("Using a sandbox" in line for line in ran.log)


@pytest.mark.parametrize(
    ("code", "requires", "verdict"),
    [
        ("print 'old'", [], "broken"),
        ("print 'old'", ["lib"], "broken"),
        ("import undeclared", [], "broken"),
        ("from collections import Mapping", [], "broken"),
        ("import os; os.kill(os.getpid(), 11)", [], "broken"),
        ("try: import gone\nexcept ImportError: raise SystemExit('Install gone')", [], "broken"),
        ("import lib", ["lib"], None),
        ("try: import lib\nexcept ImportError: pass\nlib.start()", ["lib"], None),
        ("import lib", ["lib; extra == 'all'"], "warning"),
        ("import tkinter", [], "warning"),
        ("raise RuntimeError('This needs a Raspberry Pi')", [], "warning"),
        ("if 'BCM' in open('/proc/cpuinfo').read(): pin = 4\npin", [], "warning"),
    ],
)
def test_the_import_decides(cli, publish, code, requires, verdict):
    publish("demo", build=writing({"demo.py": code}), requires=requires)
    ran = cli.run("demo==1.0")
    assert verdicts(ran) == ({"import": verdict} if verdict else {})
    is_broken = verdict == "broken"
    assert (ran.status, ran.cause) == ((1, "bad-wheel") if is_broken else (0, None))
    assert bool(list(ran.folder.glob("*.whl"))) is not is_broken


def test_a_stray_module_is_only_a_warning_and_a_dead_command_is_not(cli, publish):
    strays = {"scratch.py": "print 'old'", "demo_server.py": "import web"}
    publish("demo", "1.0", build=writing(strays), requires=["web; extra == 'server'"])
    files = {
        "demo_cli.py": "import undeclared",
        "demo-2.0.dist-info/entry_points.txt": WITH_A_COMMAND,
    }
    publish("demo", "2.0", build=writing(files))
    stray = cli.run("demo==1.0")
    assert (stray.status, "demo_server" in stray.warnings["import"]) == (0, False)
    for flags in ([], ["--deps"]):
        ran = cli("run", "demo==2.0", *flags)
        assert (ran.status, "undeclared" in ran.stderr) == (1, True)


def test_accept_and_strict_are_no_inputs(cli, publish):
    publish("demo", build=writing({"demo.py": "print 'old'"}))
    refused = cli.run("demo==1.0")
    assert (attempts(refused), "--accept import" in refused.stderr) == (1, True)

    kept = cli.run("demo==1.0", "--accept", "import", "--strict")

    assert (kept.status, attempts(kept), kept.record["warnings"][0]["accepted"]) == (0, 0, True)
    assert cli.run("demo==1.0").cause == "bad-wheel"
    cli.write_config("recipes/demo.toml", 'accept = ["import"]')
    by_recipe = cli.run("demo==1.0")
    assert (by_recipe.status, attempts(by_recipe)) == (0, 0)
    assert by_recipe.record["inputs_digest"] == kept.record["inputs_digest"]


@pytest.mark.parametrize(
    ("code", "verdict"),
    [("import _fast", "broken"), ("try: import _fast\nexcept ImportError: pass", "warning")],
)
@pytest.mark.parametrize(
    ("build", "kind"),
    [
        ("files.update(compile_extension('_fast'))", "load"),
        ("print(\"building '_fast' extension\\n_fast.c:1:1: error: no\")", "dropped-extension"),
    ],
)
def test_an_extension_matters_if_the_package_needs_it(cli, publish, code, verdict, build, kind):
    publish("demo", build=writing({"demo.py": code}) + build, files={"_fast.c": LOOSE})
    assert verdicts(cli.run("demo==1.0", "--no-repair")) == {kind: verdict}


def test_an_error_in_the_middle_of_long_output_is_found(cli, publish):
    build = """
        print("chatter\\n" * 6000 + "building '_fast' extension\\n_fast.c:1:1: error: lost here")
        print("chatter\\n" * 6000)
    """
    publish("demo", build=build)
    assert "error: lost here" in cli.run("demo==1.0").warnings["dropped-extension"]


def test_instructions_that_the_import_runs(cli, publish):
    newer = 'static int newer(void) { asm(".arch armv8-a; lda r0, [sp]" ::: "r0"); return 1; }'
    source = c_module("demo", includes=newer, expression="newer()")
    publish("demo", build="files = compile_extension('demo')", files={"demo.c": source})
    ran = cli.run("demo==1.0")
    assert (ran.cause, "status -4" in ran.record["failure"]["message"]) == ("bad-wheel", True)


def test_a_pure_tag_on_an_extension_is_replaced(cli, publish):
    build = "files.update(compile_extension('_fast')); tag = 'py3-none-any'"
    publish("demo", build=build, files={"_fast.c": c_module("_fast")})
    ran = cli.run("demo==1.0")
    assert (ran.wheel.name, ran.warnings) == ("demo-1.0-cp311-cp311-linux_armv7l.whl", {})
    assert cli("verify", ran.record_file).status == 0
    assert verdicts(cli.run("demo==1.0", "--no-repair")) == {"pure": "broken"}


def test_small_pages_are_linked_again(cli, publish):
    publish("demo", make=extension_sdist, flags="-Wl,-z,max-page-size=4096")
    ran = cli.run("demo==1.0")
    assert (ran.warnings, ran.record["recipe"]) == ({}, {"link_flags": ["-zmax-page-size=65536"]})
    assert verdicts(cli.run("demo==1.0", "--no-repair")) == {"page-size": "broken"}


def test_a_git_lfs_pointer(cli, publish):
    pointer = f"version https://git-lfs.example/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
    publish("demo", build=writing({"model.bin": pointer}))
    assert verdicts(cli.run("demo==1.0")) == {"git-lfs": "broken"}


@pytest.mark.parametrize(("call", "verdict"), [('atof("2.5")', "broken"), ("getuid()", "warning")])
def test_an_undeclared_function_matters_if_it_returns_no_int(cli, publish, call, verdict):
    files = {"_fast.c": c_module("_fast"), "other.c": f"double other(void) {{ return {call}; }}"}
    publish("demo", build="files.update(compile_extension('_fast', 'other.c'))", files=files)
    assert verdicts(cli.run("demo==1.0")) == {"compiler": verdict}


def test_a_length_format_without_its_macro_is_repaired(cli, publish):
    source = c_module("demo", expression='PyBytes_Size(Py_BuildValue("y#", "abc", 2))')
    publish("demo", build="files = compile_extension('demo')", files={"demo.c": source})
    test = "python -c 'import demo; assert demo.value == 2'"
    ran = cli.run("demo==1.0", "--strict", "--test-command", test)
    assert (ran.status, ran.record["recipe"]["c_flags"]) == (0, ["-DPY_SSIZE_T_CLEAN="])


def test_a_length_format_that_is_not_compiled_is_no_fault(cli, publish):
    unused = '#if 0\nPyArg_Parse(o, "s#", &text, &length);\n#endif\nchar by_chance[] = "s#";'
    call = "!!PyObject_CallFunctionObjArgs((PyObject *)&PyLong_Type, NULL)"
    publish("demo", make=extension_sdist, includes=unused, expression=call)
    assert cli.run("demo==1.0", "--strict").record["repairs"] == []


def test_cplusplus_that_takes_char_to_be_signed_is_repaired(cli, publish):
    build = """
        run('echo "const char steps[] = {-1}; int main() { return steps[0] > 0; }" > m.cpp')
        run('g++ m.cpp && ./a.out')
    """
    publish("demo", build=build)
    assert cli.run("demo==1.0").record["recipe"]["cxx_flags"] == ["-fsigned-char"]


def test_a_library_of_the_wheel_is_found_by_a_run_path(cli, publish):
    build = """
        run('echo "int own(void) { return 1; }" | gcc -shared -xc - -o libown.so')
        files = compile_extension('demo', '-L. -lown')
        files['demo.libs/libown.so'] = open('libown.so', 'rb').read()
    """
    source = c_module("demo", includes="int own(void);", expression="own()")
    publish("demo", build=build, files={"demo.c": source})
    ran = cli.run("demo==1.0", "--strict")
    assert (ran.status, ran.record["recipe"]) == (0, {"link_flags": ["-rpath=$ORIGIN/demo.libs"]})


@pytest.mark.parametrize(("function", "status"), [("length", 0), ("initdemo", 1)])
def test_a_plain_library_is_no_module_and_one_for_python_2_is(cli, publish, function, status):
    source = f"int {function}(void) {{ return 30; }}"
    publish("demo", build="files = compile_extension('demo')", files={"demo.c": source})
    assert cli("run", "demo==1.0", "--deps", "--strict").status == status


def test_a_wheel_that_depends_on_the_model_of_pi(cli, publish):
    build = """
        model = open('/proc/cpuinfo').read()
        'BCM2835' in model or sys.exit('This is not a Raspberry Pi')
        files['base.txt'] = str('Pi 4' in model)
    """
    publish("demo", build=build)
    assert verdicts(cli.run("demo==1.0")) == {"board": "broken"}


def test_a_comparison_that_could_not_be_made_is_made_next_time(cli, publish, index, tmp_path):
    index.add(theirs := make_wheel(tmp_path, "demo", "1.0", {"demo.py": f"# {tmp_path}"}))
    publish("demo", build=f"# {tmp_path}")
    index.script(f"*/{theirs.name}", Reply(503))
    ran = cli.run("demo==1.0", "--retries", 0)
    assert (ran.status, verdicts(ran)) == (3, {"unchecked": "unchecked"})
    assert cli.run("demo==1.0").warnings == {}


def test_a_library_that_only_the_import_names_is_on_the_apt_line(cli, publish, index, tmp_path):
    code = "import ctypes; getattr(ctypes, 'CDLL')(''.join(['lib', 'sodium', '.so.23']))"
    publish("built", build=writing({"built.py": code}))
    index.add(make_wheel(tmp_path, "theirs", "1.0", {"theirs.py": code}))
    assert cli.run("built==1.0", "--strict").record["apt_dependencies"] == ["libsodium23"]
    ran = cli("run", "theirs", "--deps", "--strict", "-w", "other")
    assert (ran.status, "libsodium23" in ran.stdout) == (0, True), ran.stderr


def test_a_library_that_c_code_opens_is_on_the_apt_line(cli, publish):
    opener = '#include <dlfcn.h>\nvoid *later(void) { return dlopen("libsodium.so.23", 2); }'
    publish("demo", make=extension_sdist, includes=opener)
    assert cli.run("demo==1.0").record["apt_dependencies"] == ["libsodium23"]


def test_a_published_helper_that_lacks_a_library_is_named(cli, publish, index):
    build = """
        run('echo "int f(void) { return 0; }" | gcc -xc - -shared -Wl,-soname,libz.so.0 -o z.so')
        run('echo "int f(void); int main() { return f(); }" | gcc -xc - -xnone z.so -o helper')
        files['helper'] = open('helper', 'rb').read()
    """
    publish("demo", build=build)
    built = cli.run("demo==1.0")
    assert "helper needs libz.so.0" in built.warnings["load"]
    index.add(built.wheel)
    ran = cli("run", "demo", "--deps", "-w", "other")
    assert (ran.status, "helper needs libz.so.0" in ran.stderr) == (0, True)
    assert not list(cli.folder.glob("other/*.record.json"))


def test_a_secret_is_pinned_by_its_digest_and_given_again(cli, publish):
    build = """
        print(os.environ['FEED_TOKEN'], config_settings)
        files['seen'] = str(len(os.environ['FEED_TOKEN'] + os.environ['REPO']))
    """
    publish("demo", build=textwrap.dedent(build))
    given = ["--env", "FEED_TOKEN=hunter2", "--env", "REPO=ssh://git@host.example/x"]
    given += ["-C", "licence=a1-hunter3", "--env", "CFLAGS=-O1 -g0"]

    ran = cli.run("demo==1.0", *given)

    assert "hunter" not in json.dumps(ran.record) + ran.log_file.read_text()
    assert ran.record["environment"]["CFLAGS"] == "-O1 -g0"
    assert cli("verify", ran.record_file, *given).status == 0
    for flags in ([], [each.replace("hunter2", "other") for each in given]):
        refused = cli("verify", ran.record_file, *flags)
        assert (refused.status, "FEED_TOKEN" in refused.stderr) == (2, True)
