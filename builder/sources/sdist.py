"""What a user asks for, and the source archive that answers it."""

from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.index.candidate import Candidate
from builder.index.pins import pinned_version
from builder.records.model import Source
from builder.records.recipe import Recipe
from builder.sources.folder import guess_identity

Spec = Requirement | Path


@dataclass(frozen=True)
class Sdist:
    """A source archive in the cache, and the project that it is expected to build."""

    name: str
    version: Version | None
    source: Source
    archive: Path
    shown: str
    """As pip names it: `pkg==1.2 from URL`."""
    promised: bool
    """Whether someone asked for this name and version, rather than us guessing them."""
    needs: Recipe = field(default_factory=Recipe)
    """What the source needs by its nature."""
    folder: str | None = None
    """The URL of the project folder that was packed, if it was one. A path need not be UTF-8."""


def expected_identity(spec: Spec | Candidate) -> tuple[str, Version | None]:
    """Return the name and version that a spec gives away without an index."""
    if isinstance(spec, Candidate):
        return spec.name, spec.version
    if isinstance(spec, Requirement):
        return canonicalize_name(spec.name), pinned_version(spec.specifier)
    return guess_identity(spec.resolve())
