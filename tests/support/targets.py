"""One project for every target and engine: Python, C, and C++ that CMake builds."""

from builder.settings import DEFAULT_TARGET
from tests.support.projects import c_module, tiny_sdist

TARGETS_IN_CI = (DEFAULT_TARGET, "trixie-aarch64")
"""One for each word size. Each further target would take a minute to prepare."""

CHECK = "python -c 'import mixed, _plain, _plus; print(_plain.value, _plus.value)'"
CHECKED = ["42 3"]

_CXX = """
#include <map>
#include <stdexcept>
#include <string>
static long caught() {
    try {
        return std::map<std::string, long>{{"here", 1}}.at("absent");
    } catch (const std::out_of_range &) {
        return std::stol("3");
    }
}
"""
_CMAKE = """
cmake_minimum_required(VERSION 3.18)
project(plus CXX)
add_library(plus MODULE _plus.cpp)
target_include_directories(plus PRIVATE ${PYTHON_HEADERS})
"""
# Also writes down what sandboxes might differ in.
_BUILD = """
    files.update(compile_extension("_plain"))
    run(f"cmake -G Ninja -B out -DPYTHON_HEADERS={sysconfig.get_path('include')} && ninja -C out")
    files["_plus" + sysconfig.get_config_var("EXT_SUFFIX")] = open("out/libplus.so", "rb").read()
    owner = os.stat("backend.py")
    seen = [os.getuid(), os.getgid(), owner.st_uid, owner.st_gid, os.listdir("/"), list(os.environ)]
    things = [type(f"Thing{number}", (), {}) for number in range(50)]
    files["seen.txt"] = repr([*seen, [thing.__name__ for thing in set(things)]])
"""


def mixed_sdist(folder, name, version):
    files = {
        "_plain.c": c_module("_plain"),
        "_plus.cpp": c_module("_plus", includes=_CXX, expression="caught()"),
        "CMakeLists.txt": _CMAKE,
    }
    return tiny_sdist(folder, name, version, build=_BUILD, files=files)
