"""Reads `compared.toml`, for the stand-ins and for the test that compares each of its words."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

COMPILING = ("preprocessor", "diagnostics", "language", "fortran", "code")
"""The groups that the driver and every compiler share."""

_EXAMPLES = re.compile(r"\{(.*?)\}")


@dataclass(frozen=True)
class ArgumentKind:
    patterns: tuple[str, ...]
    """For a shell's `case`."""
    takes_value: bool
    examples: tuple[str, ...]


def kinds(groups: Iterable[str]) -> list[ArgumentKind]:
    """List the kinds of argument in these groups of the table."""
    return [_kind(word) for group in groups for word in _table()[group].split()]


def case_pattern(groups: Iterable[str], *, takes_value: bool = False) -> str:
    """Return one pattern for the arguments that take a value, or for those that do not."""
    chosen = (kind for kind in kinds(groups) if kind.takes_value == takes_value)
    return "|".join(pattern for kind in chosen for pattern in kind.patterns)


@cache
def _table() -> dict[str, str]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def _kind(word: str) -> ArgumentKind:
    flag, separator, _ = word.partition(":")
    if not (values := _EXAMPLES.search(word)):
        is_switch = re.fullmatch(r"-f(?!no-|stack-|lto)[\w-]+", word)
        forms = (word, f"-fno-{word[2:]}") if is_switch else (word,)
        return ArgumentKind(forms, False, forms)
    pattern = flag if separator else _EXAMPLES.sub("*", word)
    if not word.startswith("-"):
        pattern = f"[!@-]{pattern}"
    start = word[: values.start()].replace(":", " ")
    examples = tuple(start + value for value in values[1].split(",")) if values[1] else ()
    return ArgumentKind((pattern,), bool(separator), examples)
