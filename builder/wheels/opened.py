"""The libraries that a wheel opens as it runs, as far as its code and its extensions name them."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from builder.util.python_source import parse_python
from builder.wheels.archive import WheelArchive
from builder.wheels.contents import library_stem, sources
from builder.wheels.inspection import Inspection

_LOADERS = ("find_library", "dlopen", "CDLL", "PyDLL", "LoadLibrary")
_CALLS_A_LOADER = re.compile("|".join(rf"\b{name}\(" for name in _LOADERS).encode())
_SONAME = re.compile(r"(?:^|/)(lib[\w+.-]+?\.so(?:\.\d+)*)(\.[{%]|\.\Z|\Z)")
_STEM = re.compile(r"(?:lib)?(?!.*\.(?:dll|dylib|so|py))([\w+][\w+.-]*)")
_SONAME_IN_A_BINARY = re.compile(rb"\0(lib[\w+.-]{1,100}\.so(?:\.\d+)+)(?=\0)")
_ALWAYS_THERE = re.compile(r"c|m|dl|rt|util|pthread|objc|gcc_s|python[\d.]*|System")
_MOST_STEPS = 5000
_MOST_FILES = 10
_MOST_NAMES = 40
_LARGEST_BINARY = 200 * 10**6

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Opened:
    stems: frozenset[str] = frozenset()
    """Libraries of any version, such as `sodium`."""
    files: frozenset[str] = frozenset()
    """File names, such as `libsodium.so.23`."""
    unnamed: bool = False
    """Whether it also opens one whose name it computes."""

    @classmethod
    def named_by(cls, texts: Iterable[str], *, unnamed: bool = False) -> "Opened":
        stems, files = set[str](), set[str]()
        for text in texts:
            if soname := _SONAME.search(text):
                (stems if soname[2] else files).add(library_stem(text) if soname[2] else soname[1])
            elif stem := _STEM.fullmatch(text):
                stems.add(stem[1])
        return cls(_worth_seeking(stems), _worth_seeking(files), unnamed)

    def without(self, libraries: Iterable[str]) -> "Opened":
        """Leave out the libraries of which some version is at hand."""
        have = set(map(library_stem, libraries))
        files = frozenset(name for name in self.files if library_stem(name) not in have)
        return Opened(self.stems - have, files, self.unnamed)


def opened_libraries(wheel: WheelArchive, inspection: Inspection) -> Opened:
    tracer, texts, unnamed = _Tracer(wheel), list[str](), False
    for name, source in sources(wheel):
        # The pattern alone takes longer than all else that is done to a pure wheel.
        if any(each.encode() in source for each in _LOADERS) and _CALLS_A_LOADER.search(source):
            for call, scope in tracer.file(name).calls:
                if _name_of(call.func) in _LOADERS and call.args:
                    found = list(tracer.constants(call.args[0], scope, set()))
                    texts += filter(None, found)
                    unnamed |= not found
    for path in inspection.extensions:
        if b"\0dlopen\0" in (data := wheel.read(path, _LARGEST_BINARY)):
            texts += (name.decode() for name in _SONAME_IN_A_BINARY.findall(data))
    linked = (name for binary in inspection.binaries for name in binary.needed)
    return Opened.named_by(texts, unnamed=unnamed).without([*linked, *inspection.carried])


def _worth_seeking(names: set[str]) -> frozenset[str]:
    wanted = (name for name in sorted(names) if not _ALWAYS_THERE.fullmatch(library_stem(name)))
    return frozenset(list(wanted)[:_MOST_NAMES])


def _name_of(node: ast.expr) -> str | None:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)


@dataclass(frozen=True, eq=False)
class _Scope:
    file: "_File"
    function: _Function | None


class _File:
    """A module's calls, and what it binds to each name, in whatever order it runs."""

    def __init__(self, tree: ast.Module) -> None:
        self.calls: list[tuple[ast.Call, _Scope]] = []
        self.bindings: dict[tuple[_Function | None, str | None], list[tuple[ast.expr, _Scope]]] = {}
        pending: list[tuple[ast.AST, _Scope]] = [(tree, _Scope(self, None))]
        while pending:
            node, scope = pending.pop()
            self._note(node, scope)
            inner = _Scope(self, node) if isinstance(node, _Function) else scope
            pending += ((child, inner) for child in ast.iter_child_nodes(node))

    def _note(self, node: ast.AST, scope: _Scope) -> None:
        match node:
            case ast.Call(ast.Attribute(target, "append" | "extend" | "insert"), [*_, value]):
                self._bind(target, value, scope)
            case ast.Call():
                self.calls.append((node, scope))
            case ast.Assign(targets, value):
                for target in targets:
                    self._bind(target, value, scope)
            case (
                ast.AnnAssign(target, _, ast.expr() as value)
                | ast.AugAssign(target, _, value)
                | ast.NamedExpr(target, value)
                | ast.For(target, value)
                | ast.comprehension(target, value)
            ):
                self._bind(target, value, scope)
            case ast.Return(ast.expr() as value) | ast.Yield(ast.expr() as value) if scope.function:
                self.bindings.setdefault((None, scope.function.name), []).append((value, scope))

    def _bind(self, target: ast.expr, value: ast.expr, scope: _Scope) -> None:
        for each in target.elts if isinstance(target, ast.Tuple) else [target]:
            owner = scope.function if isinstance(each, ast.Name) else None
            self.bindings.setdefault((owner, _name_of(each)), []).append((value, scope))


class _Tracer:
    """Follows an expression back to the constants that may flow into it."""

    def __init__(self, wheel: WheelArchive) -> None:
        self._wheel = wheel
        self._steps = 0
        self._files: dict[str, _File] = {}
        self._sources = cache(lambda: dict(sources(wheel)))

    def file(self, name: str) -> _File:
        if name not in self._files:
            self._files[name] = _File(parse_python(self._sources()[name]))
        return self._files[name]

    def constants(self, node: ast.AST, scope: _Scope, seen: set[ast.AST]) -> Iterator[str]:
        """Yield strings. An empty one stands for a value that is no library of the board's."""
        pending = [(node, scope)]
        while pending and self._steps < _MOST_STEPS:
            node, scope = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            self._steps += 1
            if isinstance(node, ast.Constant):
                value = (
                    node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value
                )
                yield value if isinstance(value, str) else ""
            elif isinstance(node, ast.Name) and _is_the_callers(node.id, scope):
                yield ""
            pending += self._origins(node, scope)

    def _origins(self, node: ast.AST, scope: _Scope) -> list[tuple[ast.AST, _Scope]]:
        parts: Iterable[ast.AST]
        match node:
            case ast.Name(name) if scope.function and _is_the_callers(name, scope):
                own = scope.file.bindings.get((scope.function, name), [])
                return [*own, *self._arguments(scope.function, name, scope)]
            case ast.Name(name):
                return [
                    *(scope.file.bindings.get((scope.function, name)) or self._shared(name, scope))
                ]
            case ast.Attribute(value, "get" | "items" | "values" | "format" | "encode" | "split"):
                parts = [value]
            case ast.Attribute(ast.Name(), name):
                return [*self._shared(name, scope)]
            case ast.Attribute(value) | ast.Subscript(value):
                parts = [value]
            case ast.Dict(_, values):
                parts = values
            case ast.IfExp(_, body, orelse):
                parts = [body, orelse]
            case _:
                parts = ast.iter_child_nodes(node)
        return [(part, scope) for part in parts]

    def _shared(self, name: str, scope: _Scope) -> list[tuple[ast.expr, _Scope]]:
        """Find what a global, an attribute or a function's result is: here, or else elsewhere."""
        if name in _LOADERS:
            return []
        if own := scope.file.bindings.get((None, name)):
            return own
        files = self._mentioning(rf"^(def )?{name}\b") if name.isupper() or "lib" in name else []
        return [each for file in files for each in file.bindings.get((None, name), [])]

    def _arguments(
        self, function: _Function, name: str, scope: _Scope
    ) -> Iterator[tuple[ast.AST, _Scope]]:
        """Yield what a function's defaults and its callers in the wheel give for a parameter."""
        parameters = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
        defaults = zip(reversed(parameters), reversed(function.args.defaults), strict=False)
        yield from ((value, scope) for parameter, value in defaults if parameter == name)
        place = parameters.index(name) if name in parameters else None
        for file in self._mentioning(rf"\b{function.name}\("):
            for call, caller in file.calls:
                if _name_of(call.func) == function.name:
                    given = call.args if place is None else call.args[place : place + 1]
                    named = (each.value for each in call.keywords if each.arg == name)
                    yield from ((value, caller) for value in (*given, *named))

    def _mentioning(self, pattern: str) -> list[_File]:
        search = re.compile(pattern.encode(), re.MULTILINE).search
        names = [name for name, source in self._sources().items() if search(source)]
        return list(map(self.file, names[:_MOST_FILES]))


def _is_the_callers(name: str, scope: _Scope) -> bool:
    """Say whether a name is a parameter, or the place of the package's own files."""
    arguments = ast.walk(scope.function.args) if scope.function else ()
    return name == "__file__" or any(getattr(each, "arg", None) == name for each in arguments)
