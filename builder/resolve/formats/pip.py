"""Requirements files, as pip reads them."""

import getopt
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from builder.errors import UsageError, did_you_mean
from builder.index.urls import is_local, path_of, shown
from builder.resolve.entries import Entry, located, parse_entry
from builder.resolve.formats.contents import FileContents
from builder.resolve.spec import editable_spec
from builder.util.userfiles import read_text

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-i": "--index-url",
    "-f": "--find-links",
    "-e": "--editable",
    "-C": "--config-settings",
}
_SWITCHES = ("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-require-hashes")
_LISTS = ("--extra-index-url", "--trusted-host", "--no-binary", "--only-binary")
_RELEASES = ("--all-releases", "--only-final")
_REFUSED = {
    "--config-settings": "Put config settings in a recipe for the package.",
    "--global-option": "Put config settings in a recipe for the package.",
    "--install-option": "Put config settings in a recipe for the package.",
    "--use-feature": "Remove it: it switches on a feature of pip.",
}
_WITH_VALUES = tuple(dict.fromkeys((*_SHORT.values(), *_LISTS, *_RELEASES, *_REFUSED, "--hash")))
_EDITABLE = re.compile(r"(?:-e\s*|--editable[\s=]+)(?=\S)")
_DIGEST_LENGTHS = {"sha256": 64, "sha384": 96, "sha512": 128}
_MOST_NESTED_FILES = 50


def read_pip_file(path: Path) -> FileContents:
    """Read a requirements file with those that it includes."""
    reader = _Reader(path)
    reader.read(path, read_text(path), (), constrains=False)
    return reader.finish()


class _Reader:
    def __init__(self, path: Path) -> None:
        self.result = FileContents(path)
        self._seen: set[tuple[str, bool]] = set()

    def read(self, path: Path, text: str, parents: Sequence[Path], *, constrains: bool) -> None:
        trail = (*parents, path)
        for number, line in _logical_lines(text):
            with located(origin := f"{path}:{number}"):
                spec, options = _split(_expanded(line))
                if spec:
                    self._add(spec, options, path.parent, origin, constrains)
                    continue
                included = []
                for option, value in options:
                    if option in ("--requirement", "--constraint"):
                        file = _included(value, trail)
                        included.append((file, read_text(file), option == "--constraint"))
                    else:
                        self._set(option, value, path.parent)
            for file, content, as_constraints in included:
                if (key := (os.path.realpath(file), as_constraints)) not in self._seen:
                    self._seen.add(key)
                    self.read(file, content, trail, constrains=as_constraints)

    def finish(self) -> FileContents:
        file = self.result
        if file.require_hashes and file.no_require_hashes:
            raise UsageError(f"{file.path} has both --require-hashes and --no-require-hashes.")
        if not file.no_require_hashes:
            file.require_hashes |= any(entry.hashes for entry in file.requirements)
        return file

    def _add(
        self,
        spec: str,
        options: Sequence[tuple[str, str]],
        folder: Path,
        origin: str,
        constrains: bool,
    ) -> None:
        for option, _ in options:
            if option != "--hash":
                raise UsageError(f"{option} must be on a line of its own.")
        editable = _EDITABLE.match(spec)
        entry = _entry(editable_spec(spec[editable.end() :]) if editable else spec, folder, origin)
        hashes = tuple(_hash(value) for _, value in options)
        entry = replace(entry, hashes=hashes, editable=bool(editable))
        if constrains:
            check_constraint(entry)
        (self.result.constraint_entries if constrains else self.result.requirements).append(entry)

    def _set(self, option: str, value: str, folder: Path) -> None:
        field = option.removeprefix("--").replace("-", "_")
        if option == "--hash":
            raise UsageError(
                "--hash has no requirement before it.",
                hint="End the line above with a backslash.",
            )
        if option == "--editable":
            raise UsageError("--editable must start its line.")
        if option == "--index-url":
            self.result.index_url = value
        elif option == "--find-links":
            beside = folder / value
            self.result.find_links.append(str(beside) if os.path.exists(beside) else value)
        elif option in _SWITCHES:
            setattr(self.result, field, True)
        elif option in _RELEASES:
            self._rule_prereleases(value, allowed=option == "--all-releases")
        else:
            getattr(self.result, field).append(value)

    def _rule_prereleases(self, names: str, *, allowed: bool) -> None:
        """As in pip, the last word on a project holds, and `:all:` starts anew."""
        rules = self.result.prereleases
        for name in map(canonicalize_name, names.replace(",", " ").split()):
            if name == ":all:":
                rules = {name: allowed}
            elif name == ":none:":
                rules = {each: rule for each, rule in rules.items() if rule != allowed}
            else:
                rules[name] = allowed
        self.result.prereleases = rules


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, joined at backslashes, and each with the number of its first line."""
    text = re.sub("[\u200b\ufeff\x1a]", "", text).replace("\u00a0", " ")
    first, pieces = 1, []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = line.rstrip()
        is_comment = line.lstrip().startswith("#")
        if not is_comment:
            pieces.append(line.removesuffix("\\"))
        if is_comment or not line.endswith("\\"):
            if joined := re.split(r"\s#", "".join(pieces), maxsplit=1)[0].strip():
                yield first, joined
            first, pieces = number + 1, []


def _expanded(line: str) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UsageError(f"The environment variable {match[1]} is not set.")
        return os.environ[match[1]]

    return re.sub(r"\$\{([A-Z0-9_]+)\}", value, line)


def _split(line: str) -> tuple[str, list[tuple[str, str]]]:
    """The requirement, if any, and the options by their long names."""
    editable = _EDITABLE.match(line)
    start = re.compile(r"(?:^|\s)-").search(line, editable.end() if editable else 0)
    if not start:
        return line, []
    names = [*_SWITCHES, *(f"{name}=" for name in _WITH_VALUES)]
    try:
        options, rest = getopt.gnu_getopt(
            shlex.split(line[start.start() :]),
            "".join(f"{short[1]}:" for short in _SHORT),
            [name.removeprefix("--") for name in names],
        )
    except ValueError:
        raise UsageError("A quotation mark is not closed.") from None
    except getopt.GetoptError as error:
        hint = did_you_mean(f"--{error.opt}", (*_SWITCHES, *_WITH_VALUES))
        raise UsageError(f"{shown(error.msg)[:200]}.", hint=hint) from None
    options = [(_SHORT.get(option, option), value) for option, value in options]
    for option, _ in options:
        if option in _REFUSED:
            raise UsageError(f"{option} is not supported.", hint=_REFUSED[option])
    if rest:
        raise UsageError(
            f"{shown(rest[0])[:200]!r} belongs to no option.",
            hint="Give each requirement a line, and quote a path that has spaces.",
        )
    return line[: start.start()].strip(), options


def _entry(spec: str, folder: Path, origin: str) -> Entry:
    """pip looks for a path in the working folder. Failing that, we look beside the file."""
    try:
        return parse_entry(spec, Path(), origin)
    except UsageError:
        return parse_entry(spec, folder, origin)


def _hash(text: str) -> str:
    algorithm, _, value = text.lower().partition(":")
    if len(value) != _DIGEST_LENGTHS.get(algorithm) or not re.fullmatch("[0-9a-f]+", value):
        raise UsageError(
            f"{shown(text)[:200]!r} is not a hash.",
            hint="Write sha256: and 64 hexadecimal digits. sha384 and sha512 work too.",
        )
    return text.lower()


def _included(value: str, trail: Sequence[Path]) -> Path:
    if "://" in value and not is_local(value):
        raise UsageError(f"Cannot include {shown(value)}.", hint="Download it, and name the copy.")
    path = path_of(value) if is_local(value) else trail[-1].parent / value
    if "\0" in str(path):
        raise UsageError("The name of the file has a null character.")
    if os.path.realpath(path) in map(os.path.realpath, trail):
        raise UsageError(f"Files include each other: {' -> '.join(map(str, (*trail, path)))}.")
    if len(trail) >= _MOST_NESTED_FILES:
        raise UsageError(f"Files are included more than {_MOST_NESTED_FILES} deep.")
    return path


def check_constraint(entry: Entry) -> None:
    if entry.problem and not entry.marker:
        raise entry.problem
    if isinstance(entry.spec, Path):
        raise UsageError("A constraint cannot be a path.", hint="Write NAME==VERSION.")
    if entry.extras:
        raise UsageError("A constraint cannot have extras.", hint="Ask for them in a requirement.")
