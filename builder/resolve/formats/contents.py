"""What a file of requirements says, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from builder.platforms import Platform
from builder.resolve.entries import Entry, Selection


@dataclass
class FileContents:
    path: Path
    requirements: list[Entry] = field(default_factory=list)
    constraint_entries: list[Entry] = field(default_factory=list)
    build_constraints: list[Entry] = field(default_factory=list)
    choose: Callable[[Platform], list[Entry]] | None = None
    """Gives the entries in place of `requirements`, where it takes a target to tell them."""
    is_lock: bool = False
    offered: Selection = field(default_factory=Selection)
    overridden: frozenset[str] = frozenset()
    """Projects for which the file overrides or excludes what others require, by normalised name."""

    index_url: str | None = None
    extra_index_url: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    package_index: list[str] = field(default_factory=list)
    trusted_host: list[str] = field(default_factory=list)
    no_binary: list[str] = field(default_factory=list)
    only_binary: list[str] = field(default_factory=list)
    prereleases: dict[str, bool] = field(default_factory=dict)
    """What --all-releases and --only-final say, by project or for `:all:`."""
    no_index: bool = False
    pre: bool = False
    prefer_binary: bool = False
    require_hashes: bool = False
    """Set by `--require-hashes` and, as in pip, by any `--hash`."""
    no_require_hashes: bool = False

    requires_python: list[SpecifierSet] = field(default_factory=list)
    """The target's Python must fit one of them, if there are any."""
    environments: list[Marker] = field(default_factory=list)
