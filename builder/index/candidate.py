"""A file that could be chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from packaging.version import Version


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One wheel or sdist of one release."""

    name: str
    """Normalised."""
    version: Version
    filename: str
    url: str
    """With no credentials and no fragment. A `file:` URL for a local file."""
    hashes: Mapping[str, str] = field(default_factory=dict, hash=False)
    requires_python: str | None = None
    yanked: str | None = None
    """The reason, never empty, if the file is yanked."""
    uploaded: datetime | None = None
    """When the file was uploaded or, where its index does not say, its release."""
    size: int | None = None
    metadata_hashes: Mapping[str, str] | None = field(default=None, hash=False)
    """Present, though maybe empty, if the index offers a `.metadata` file."""
    optional: bool = field(default=False, compare=False)
    """Whether it is on the index that a build can do without."""
    subdirectory: str | None = None
    """Where the project is in an archive at a direct URL."""
    version_known: bool = True
    """False for a direct URL to an archive that states no version. `version` is then 0."""

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    def __str__(self) -> str:
        return f"{self.name} {self.version}"
