"""Files that users write: where they are, and errors that name the file and the key."""

import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect
import platformdirs

from builder.errors import UsageError, did_you_mean
from builder.util.text import decode, format_size, parse_size

T = TypeVar("T")

MAX_TEXT_SIZE = 50 * 10**6

# For msgspec's messages, applied in turn.
_PLAIN_WORDS = {
    "Object missing required field": "missing key",
    " | null": "",
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
}


class Size(int):
    """A number of bytes, which a file may spell as `"2G"`."""


def config_dir() -> Path:
    """The user's folder of settings, targets and recipes."""
    return Path(os.environ.get("BUILDER_CONFIG_DIR") or platformdirs.user_config_dir("builder"))


def shipped_dir() -> Path:
    """`configs/`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def read_text(path: Path, *, keep_line_ends: bool = False) -> str:
    """Read a text file that a user wrote. A huge or binary file is refused."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_SIZE + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_TEXT_SIZE:
        raise UsageError(
            f"{path} is over the limit of {format_size(MAX_TEXT_SIZE)} for a text file.",
            hint="Check that it is the file that you meant.",
        )
    if "\0" in (text := decode(data, keep_line_ends=keep_line_ends)):
        raise UsageError(
            f"{path}: this is not a text file, since it has null characters.",
            hint="Check that it is the file that you meant. If it is UTF-16, save it as UTF-8.",
        )
    return text


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # Python refuses a very long number, too.
        pasted = re.search("[\u2018\u2019\u201c\u201d\u00a0\u200b]", text)
        hint = f"Retype {pasted[0]!a}, a word processor's quote or space." if pasted else ""
        hint = "Remove the ``` lines around it." if "```" in text else hint
        raise UsageError(f"{path} is not valid TOML: {error}.", hint=hint) from None


def convert(data: object, kind: type[T], origin: object, also_known: Iterable[str] = ()) -> T:
    """Check parsed data against `kind`. `origin` is the file or flag that an error names."""
    try:
        return msgspec.convert(data, kind, strict=False, dec_hook=_from_plain)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        key = re.sub(r"\[\d+\]$", "", place.strip("`.")) if "enum" in problem else place.strip("`.")
        hint = ""
        if unknown := re.search(r"unknown field `(.*)`", problem):
            problem = f"unknown key `{unknown[1]}`"
            hint = did_you_mean(unknown[1].lower(), {*_keys(kind), *also_known})
        elif wrong := re.fullmatch(r"Invalid enum value '(.*)'", problem):
            choices = _choices(_keys(kind).get(key.rpartition(".")[2]))
            problem = f"{wrong[1]!r} is not a choice"
            listed = f"The choices are: {', '.join(choices)}." if choices else ""
            hint = f"{did_you_mean(wrong[1].lower(), choices)} {listed}".strip()
        for jargon, words in _PLAIN_WORDS.items():
            problem = problem.replace(jargon, words)
        is_named = not key or origin in (f"--{key}", f"BUILDER_{key.upper().replace('-', '_')}")
        raise UsageError(
            f"{origin}: {'' if is_named else f'{key}: '}{problem}.", hint=hint
        ) from None


def _from_plain(kind: type, value: object) -> object:
    if kind is Size and isinstance(value, str | int) and not isinstance(value, bool):
        return Size(parse_size(str(value)))
    if kind is Path and isinstance(value, str | Path):
        return Path(os.path.expanduser(value))
    raise ValueError(f"Expected a {kind.__name__.lower()}, got {value!r}")


def _choices(info: object) -> list[str]:
    if isinstance(info, msgspec.inspect.EnumType):
        return [str(member.value) for member in info.cls]
    inner = [*getattr(info, "types", ()), getattr(info, "item_type", getattr(info, "type", None))]
    own = [str(value) for value in getattr(info, "values", ())]
    return own + [choice for each in inner if each for choice in _choices(each)]


def _keys(kind: type) -> dict[str, object]:
    """The type of each key, at any depth."""
    keys: dict[str, object] = {}
    pending: list[object] = [msgspec.inspect.type_info(kind)]
    while pending:
        info = pending.pop()
        for field in getattr(info, "fields", ()):
            if field.encode_name not in keys:
                keys[field.encode_name] = field.type
                pending.append(field.type)
        pending += getattr(info, "types", ())
        pending += (getattr(info, name) for name in ("type", "item_type") if hasattr(info, name))
    return keys
