"""Recipe files: finding those that apply, and writing one for a repaired build."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.errors import UsageError, WarningKind
from builder.records.recipe import PackageName, Recipe
from builder.resolve.requirements_file import read_build_constraints
from builder.settings import Settings, parse_moment
from builder.sources.sdist import Sdist
from builder.targets.definition import base_name
from builder.util.files import read_start
from builder.util.text import words_in
from builder.util.userfiles import Size, config_dir, convert, read_text, read_toml, shipped_dir


class _Scope(msgspec.Struct, kw_only=True):
    package: str
    versions: str = ""
    targets: tuple[str, ...] = ()
    patches: tuple[str, ...] = ()
    memory: Size | None = None
    accept: tuple[WarningKind, ...] = ()


def load_recipe(sdist: Sdist, settings: Settings, target: str, *, top_level: bool) -> Recipe:
    """Return all that applies to a build. Flags do not reach a package's build requirements."""
    recipe = sdist.needs | recipe_for(settings, sdist.name, sdist.version, target)
    return recipe | recipe_from_flags(settings) if top_level else recipe


def recipe_for(settings: Settings, name: str, version: Version | None, target: str) -> Recipe:
    """Merge all the recipe files for a release: ours first, so that the user's win."""
    merged = Recipe()
    for _, recipe in _matching(settings, name, version, target):
        merged |= recipe
    constraints = read_build_constraints(settings.build_constraint)
    return merged | Recipe(build_constraints=tuple(map(str, constraints)))


def accepted_kinds(
    settings: Settings, name: str, version: Version | str | None, target: str
) -> set[WarningKind]:
    """Return what --accept and the recipes accept for a release. It is no input of the build."""
    scopes = (scope for scope, _ in _matching(settings, name, version, target))
    return {*settings.accept, *(kind for scope in scopes for kind in scope.accept)}


def _matching(
    settings: Settings, name: str, version: Version | str | None, target: str
) -> Iterator[tuple[_Scope, Recipe]]:
    for path in _recipe_files(settings):
        scope = _scope_of(path, read_start(path))
        versions = SpecifierSet(scope.versions)
        if (
            canonicalize_name(scope.package) == name
            and (versions.contains(version, prereleases=True) if version else not versions)
            and {target, base_name(target)} & {*(scope.targets or [target])}
        ):
            yield _read(path)


@lru_cache(maxsize=4096)
def _scope_of(path: Path, content: bytes) -> _Scope:
    """Check a file once for each `content`, since a tree asks for each of its projects."""
    return _read(path)[0]


def recipe_from_flags(settings: Settings) -> Recipe:
    """Return what --apt, -C, --env and --manylinux ask for."""
    values: dict[str, list[str]] = {}
    for setting in settings.config_settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise UsageError(f"--config-settings takes KEY=VALUE, not {setting!r}.")
        values.setdefault(key, []).append(value)
    packages = words_in(settings.apt)
    config_settings = {key: both if both[1:] else both[0] for key, both in values.items()}
    recipe = convert({"apt": packages, "config_settings": config_settings}, Recipe, "--apt")
    return recipe | Recipe(environment=settings.variables, manylinux=settings.manylinux or None)


def debian_names(values: Sequence[str], flag: str) -> tuple[str, ...]:
    """Return the Debian packages that a flag's values name."""
    for name in (names := words_in(values)):
        try:
            msgspec.convert(name, PackageName)
        except msgspec.ValidationError:
            raise UsageError(f"{flag}: {name!r:.100} is not a Debian package's name.") from None
    return tuple(dict.fromkeys(names))


def as_toml(name: str, version: str | None, recipe: Recipe) -> str:
    """Write out a recipe file for one release."""
    import tomli_w

    scope = {"package": name} | ({"versions": f"=={version}"} if version else {})
    fields = {key.replace("_", "-"): value for key, value in msgspec.to_builtins(recipe).items()}
    return tomli_w.dumps(scope | fields)


def _recipe_files(settings: Settings) -> Iterator[Path]:
    for folder in settings.recipe_dir:
        if not folder.is_dir():
            raise UsageError(f"--recipe-dir: {folder} is not a folder.")
    shipped = () if settings.no_shipped_recipes else (shipped_dir() / "recipes",)
    for folder in (*shipped, config_dir() / "recipes", *settings.recipe_dir):
        yield from sorted(folder.glob("[!.]*.toml"))


def _read(path: Path) -> tuple[_Scope, Recipe]:
    data: dict[str, Any] = {key.replace("-", "_"): value for key, value in read_toml(path).items()}
    scope_data = {key: data.pop(key) for key in _Scope.__struct_fields__ if key in data}
    scope = convert({"package": path.stem} | scope_data, _Scope, path)
    if isinstance(as_of := data.get("build_requires_as_of"), str | date):
        data["build_requires_as_of"] = parse_moment(str(as_of), f"{path}: build-requires-as-of")
    data["patches"] = [{"name": n, "text": _patch_text(path.parent / n)} for n in scope.patches]
    data["memory"] = scope.memory and int(scope.memory)
    recipe = convert(data, Recipe, path, also_known=_Scope.__struct_fields__)
    _check_each(path, "package", partial(canonicalize_name, validate=True), [scope.package])
    _check_each(path, "versions", SpecifierSet, [scope.versions])
    _check_each(path, "build-requires", Requirement, recipe.build_requires)
    _check_each(path, "build-constraints", Requirement, recipe.build_constraints)
    _check_each(path, "downloads", download_place, [each.path for each in recipe.downloads])
    return scope, recipe


def _patch_text(path: Path) -> str:
    """Read a patch. Its CRLFs stay, for a file that has them, unless every line has one."""
    text = read_text(path, keep_line_ends=True).removesuffix("\n") + "\n"
    return text.replace("\r\n", "\n") if re.search(r"^@@.*\r$", text, re.MULTILINE) else text


def download_place(path: str) -> tuple[bool, str]:
    """Say whether a download goes below the home folder rather than the source, and where."""
    relative = PurePosixPath(path.removeprefix("~/"))
    if relative.is_absolute() or ".." in relative.parts or not relative.parts or "\0" in path:
        raise ValueError("a path must stay below the source folder, or below ~/")
    return path.startswith("~/"), str(relative)


def _check_each(path: Path, key: str, parse: Callable[[str], object], texts: Sequence[str]) -> None:
    for text in texts:
        try:
            parse(text)
        except ValueError as error:
            problem = str(error).partition("\n")[0]
            raise UsageError(f"{path}: {key}: {text!r} is not valid: {problem}.") from None
