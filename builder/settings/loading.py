"""Reads settings from a TOML file, from variables and from flags."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, time
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec

from builder.errors import UsageError
from builder.settings.declaration import bare, fields_of, is_repeatable
from builder.util.userfiles import config_dir, convert, read_toml

S = TypeVar("S", bound=msgspec.Struct)


def load_settings(
    kind: type[S],
    prefix: str,
    filename: str,
    flags: Mapping[str, object],
    file: Path | None,
    check: Callable[[S, object], None] = lambda layer, origin: None,
    tables: Mapping[str, Mapping[str, object]] = {},
) -> S:
    """Fill a struct from a TOML file, `tables`, variables that start with `prefix`, and flags.

    Each of these outranks the one before. `check` sees each by itself, with the name to blame.
    """
    named = file or os.environ.get(f"{prefix}CONFIG")
    path = Path(named or config_dir() / filename)
    layers: dict[object, Mapping[str, object]] = {}
    if named or path.exists():
        layers[path] = read_toml(path)
    layers.update(tables.items())
    for field in fields_of(kind):
        variable = prefix + field.name.upper()
        if field.name in flags:
            layers[f"--{field.encode_name}"] = {field.name: flags[field.name]}
        elif text := os.environ.get(variable, "").strip():
            layers[variable] = {field.name: _split(text, bare(field.type))}
    values: dict[str, object] = {}
    for origin, data in layers.items():
        layer = _convert(data, kind, origin)
        check(layer, origin)
        values |= {name: getattr(layer, name) for name in (key.replace("-", "_") for key in data)}
    return kind(**values)


def _split(text: str, kind: Any) -> object:
    if not is_repeatable(kind):
        return text
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _convert(data: Mapping[str, object], struct: type[S], origin: object) -> S:
    kinds = {field.encode_name: bare(field.type) for field in fields_of(struct)}
    plain = {}
    for spelling, value in data.items():
        key = spelling.replace("_", "-")
        kind = kinds.get(key)
        if kind is None and isinstance(value, dict):
            hint = f"Settings stand at the top of the file, under no [{spelling}] line."
            raise UsageError(f"{origin}: unknown table `{spelling}`.", hint=hint)
        if is_repeatable(kind) and isinstance(value, str):
            value = [value]
        elif is_repeatable(kind) and isinstance(value, dict):
            value = [f"{name}={item}" for name, item in value.items()]
        elif kind is bool and isinstance(value, str):
            value = {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), value)
        elif datetime in get_args(kind):
            value = parse_moment(str(value), origin)
        plain[key] = value
    return convert(plain, struct, origin)


def parse_moment(text: str, origin: object) -> datetime:
    """Read an ISO date or time, in UTC unless it says otherwise. A date includes its whole day."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise UsageError(
            f"{origin}: {text!r} is not a date.",
            hint="Write it as 2024-05-31 or 2024-05-31T12:00:00Z.",
        ) from None
    if re.fullmatch(r"[\d-]+", text.strip()):
        moment = datetime.combine(moment, time(23, 59, 59, 999999))
    return moment.replace(tzinfo=moment.tzinfo or UTC)
