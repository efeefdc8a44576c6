import pytest

from builder.sandbox.emulation import runs_natively
from builder.settings import DEFAULT_TARGET
from builder.targets.definition import load_target
from tests.support.projects import c_module, tiny_project

pytestmark = pytest.mark.skipif(
    runs_natively(load_target(DEFAULT_TARGET).platform), reason="there are no host-speed tools"
)

BUILD = """
    run("gcc -g -O2 -fPIC -Iearly -Ilate -c steady.c")
    files.update(compile_extension("_edited", "steady.o"))
    statistics = "/.hs/bin/ccache -d /var/tmp/ccache --print-stats | grep preprocessed_cache_hit"
    subprocess.call(statistics, shell=True)
"""


def test_a_folder_is_compiled_again_only_where_it_changed(cli):
    def build(name, files):
        for path, text in files.items():
            (cli.folder / name / path).parent.mkdir(parents=True, exist_ok=True)
            (cli.folder / name / path).write_text(text)
        ran = cli.run(f"./{name}", "--compile-cache")
        assert "ccache" in ran.record["host_speed_tools"]
        return ran, int(next(line for line in ran.log if "cache_hit" in line).split()[-1])

    sources = {"steady.c": "#include <v.h>\nint v = V;", "late/v.h": "#define V 1"}
    project = tiny_project("app", "1", build=BUILD, files=sources)
    project["_edited.c"] = c_module("_edited")
    assert build("app", project)[1] == 0

    ran, hits = build("app", {"_edited.c": c_module("_edited", expression="43")})

    assert hits == 1
    assert cli("verify", ran.record_file).status == 0
    assert build("app", {"early/v.h": "#define V 2"})[1] == 1
    assert build("namesake", project)[1] == 0
