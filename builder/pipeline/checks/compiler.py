"""Checks for C that compiles, and does not do what it says."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from packaging.version import Version

from builder.errors import Cause, WarningKind
from builder.pipeline.checks.model import Problem, Subject, problem
from builder.recipes.diagnosis import Diagnosis
from builder.util.files import walk
from builder.util.text import listed

_IMPLICIT = re.compile(r"^\S+:\d+:\d+: warning: implicit declaration of function .(\w+)")
_BUILT_IN = re.compile(r"incompatible implicit declaration of built-in function .(\w+)")
_LAX_TYPES = re.compile(
    r"warning: .*\[-W(implicit-int|incompatible-pointer-types|int-conversion|return-mismatch"
    r"|declaration-missing-parameter-type)\]"
)
_NO_INT = r"\*|\b(double|float|long +long|u?int64_t|u?intmax_t)\b"
_NO_INT_ON_64_BITS = r"|\b(long|\w*s?size_t|\w*off_t|\w*time_t|u?intptr_t)\b"
_TAKES_A_FORMAT = rb"(PyArg_Parse\w*|Py_BuildValue|PyObject_Call(?:Function|Method))"
_LENGTH_FORMAT = re.compile(_TAKES_A_FORMAT + rb'\s*\([^;]{0,300}?"([^"\s]*[szyuU]#[^"\s]*)"')
_NEEDS_THE_MACRO = (Version("3.10"), Version("3.13"))
_LARGEST_FILE = 200 * 10**6
_MOST_FUNCTIONS = 50
_PATCH = "Mend the code with a patch in a recipe."


def undeclared_functions(subject: Subject) -> Iterator[Problem]:
    """Find calls of functions that were not declared, whose result C then takes for an int."""
    if not (build := subject.build):
        return
    output = build.run.output
    names = {match[1] for match in map(_IMPLICIT.search, output) if match}
    # GCC knows the types of its built-in functions. A configure test's calls are in no binary.
    names -= {match[1] for match in map(_BUILT_IN.search, output) if match}
    code = _binaries(subject) if names else []
    called = sorted(n for n in names if any(f"{n}\0".encode() in data for data in code))
    if not (called := called[:_MOST_FUNCTIONS]):
        return
    root = build.run.prepared.system.root.path
    headers = _c_files(build.source(), root / "usr/include", root / "opt/python/include")
    wide = _NO_INT + (_NO_INT_ON_64_BITS if subject.platform.hardware.bits == 64 else "")
    types = _result_types(called, headers)
    if wrong := [name for name in called if re.search(wide, types.get(name, ""))]:
        calls = listed([f"{name}, which returns {types[name]}" for name in wrong], 3)
        message = f"The C code takes for an int the result of the undeclared function {calls}."
        yield problem(WarningKind.COMPILER, message, _PATCH, is_broken=True)
    else:
        message = f"The C code calls the undeclared function {listed(called, 5)}."
        hint = "That is harmless if it returns an int or nothing, and gets the right arguments."
        yield problem(WarningKind.COMPILER, message, hint)


def lax_types(subject: Subject) -> Iterator[Problem]:
    run = subject.build and subject.build.run
    if run and "-fpermissive" in run.prepared.plan.recipe.c_flags:
        places = dict.fromkeys(line.strip()[:200] for line in run.output if _LAX_TYPES.search(line))
        if places:
            message = "The C code mixes types as only older compilers allow, and may misbehave."
            yield problem(WarningKind.COMPILER, "\n".join([message, *list(places)[:5]]), _PATCH)


def length_formats(subject: Subject) -> Iterator[Problem]:
    """Find formats such as `s#` in C that lacks PY_SSIZE_T_CLEAN, for which Python raises."""
    first, last = _NEEDS_THE_MACRO
    if not (subject.build and first <= Version(subject.platform.python_series) < last):
        return
    # The macro renames the functions, so code without it imports none that ends in _SizeT.
    unclean = [
        data
        for data in _binaries(subject)
        if b"_SizeT\0" not in data and re.search(_TAKES_A_FORMAT + b"\0", data)
        if re.search(rb"[szyuU]#[\w|$#*!&():;]*\0", data)
    ]
    sources = _c_files(subject.build.source()) if unclean else ()
    # So short a string is in a binary by chance, too. The function must be there with it.
    formats = (
        text
        for source in sources
        for function, text in _LENGTH_FORMAT.findall(source)
        if any(function + b"\0" in data and text + b"\0" in data for data in unclean)
    )
    if used := next(formats, None):
        message = (
            f"The C code uses the format {used.decode(errors='replace')!r:.100} without "
            "PY_SSIZE_T_CLEAN, so that a call raises SystemError."
        )
        # The macro makes each length a Py_ssize_t, which is the code's int only on 32 bits.
        category = "c-and-c++-flag" if subject.platform.hardware.bits == 32 else ""
        finding = Diagnosis(
            Cause.BAD_WHEEL, message, rule="formats", category=category, flag="-DPY_SSIZE_T_CLEAN="
        )
        yield problem(WarningKind.COMPILER, message, _PATCH, is_broken=True, findings=[finding])


def _binaries(subject: Subject) -> list[bytes]:
    return [subject.archive.read(each.path, _LARGEST_FILE) for each in subject.inspection.binaries]


def _c_files(*folders: Path) -> Iterator[bytes]:
    for entry in chain.from_iterable(map(walk, filter(Path.is_dir, folders))):
        is_c = entry.name.endswith((".c", ".h", ".cc", ".cpp", ".cxx"))
        if is_c and entry.is_file(follow_symlinks=False):
            with open(entry.path, "rb") as file:
                yield file.read(_LARGEST_FILE)


def _result_types(names: list[str], files: Iterator[bytes]) -> dict[str, str]:
    """Read each function's result type from the first declaration or definition of it."""
    result_type = r"^(?:extern +|PyAPI_FUNC\()?(\w[\w ]{0,60}?[ *]*)\)?\s*"
    declaration = re.compile(rf"{result_type}\b({'|'.join(names)}) *\(".encode(), re.MULTILINE)
    found: dict[str, str] = {}
    for text in (text for text in files if any(name.encode() in text for name in names)):
        for result, name in declaration.findall(text):
            found.setdefault(name.decode(), result.decode().strip())
    return found
