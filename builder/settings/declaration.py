"""What the declaration of a setting says, beside its name, type and default."""

from enum import Enum, StrEnum, auto
from functools import cache
from typing import Any, get_origin

import msgspec

from builder.util.text import format_size
from builder.util.userfiles import Size


class Group(StrEnum):
    """A section of `--help` and of the reference page, by its title."""

    TARGET = "Target"
    OUTPUT = "Output"
    WHEELHOUSE = "Wheelhouse"
    FILES = "Choosing files"
    BUILD = "Changing a build"
    PROOF = "Proof"
    SANDBOX = "Sandbox and cache"
    NETWORK = "Network"
    LIMITS = "Limits"


class Setter(Enum):
    """Who may set a setting, besides the person who runs builder."""

    PROJECT = auto()
    """`[tool.builder]`. It says what is built, but never what a build may reach or whom this
    machine trusts."""
    JOB = auto()
    """A farm's job, which carries the value to whichever worker takes it."""


class About(msgspec.Struct, frozen=True):
    """Annotates a field, after its help. Its flag and its part of the manual are made from this."""

    group: Group
    metavar: str = ""
    """What `--help` calls the value. A switch has none."""
    example: str = ""
    short: str = ""
    opposite: str = ""
    """The flag that turns a switch off."""
    default: str = ""
    """The default in words, where its value does not say it."""
    everyday: bool = False
    """Whether `-h` shows it."""
    once: bool = False
    """Whether a second flag is refused, since people would take it to add a value."""
    set_by: tuple[Setter, ...] = ()
    slot: int | None = None
    """For an input whose value is hashed, its place in `Settings.inputs()`. It never changes."""
    names_input: bool = False
    """Whether what it leads to is hashed instead: a target, a recipe or constraints."""

    @property
    def is_input(self) -> bool:
        """Say whether another value makes a new build."""
        return self.slot is not None or self.names_input


class Setting(msgspec.Struct, frozen=True):
    """A field with its declaration."""

    name: str
    key: str
    """Its name in a file, and in its flag."""
    type: Any
    default: object
    help: str
    about: About

    @property
    def is_repeatable(self) -> bool:
        return is_repeatable(self.type)

    @property
    def description(self) -> str:
        """Return the help, with whether it is repeatable and with its default."""
        default = self.about.default or _as_written(self.default)
        remarks = ["Repeatable."] * self.is_repeatable + [f"Default: {default}."] * bool(default)
        return " ".join([self.help, *remarks])


@cache
def fields_of(struct: type[msgspec.Struct]) -> tuple[msgspec.structs.FieldInfo, ...]:
    """Return a struct's fields. msgspec would evaluate their annotations again on each call."""
    return msgspec.structs.fields(struct)


def declarations(struct: type[msgspec.Struct]) -> dict[str, Setting]:
    """Return the fields that are `Annotated[TYPE, "Help.", About(...)]`, by name and in order."""
    found = {}
    for field in fields_of(struct):
        match getattr(field.type, "__metadata__", ()):
            case (*_, str(text), About() as about):
                name, key, kind = field.name, field.encode_name, bare(field.type)
                found[name] = Setting(name, key, kind, field.default, text, about)
    return found


def bare(kind: Any) -> Any:
    """Return a type without what `Annotated` adds to it."""
    return kind.__origin__ if hasattr(kind, "__metadata__") else kind


def is_repeatable(kind: Any) -> bool:
    """Say whether a field of this type holds several values."""
    return get_origin(kind) is tuple


def _as_written(default: object) -> str:
    if isinstance(default, tuple):
        return " ".join(default)
    if isinstance(default, Size):
        return format_size(default).replace(".0 ", " ")
    return str(default or "")
