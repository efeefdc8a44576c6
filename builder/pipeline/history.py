"""What earlier builds of a source have left behind: the repairs that worked, or the failure."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from builder.cache.store import digest
from builder.pipeline.context import BuildContext
from builder.records.model import BuildRequirement, Repair
from builder.records.recipe import Recipe
from builder.sources.sdist import Sdist


class LastFailure(msgspec.Struct, frozen=True):
    """Kept for `builder shell`."""

    hook: str
    message: str
    lines: tuple[str, ...]
    recipe: Recipe
    """The repairs that got the build that far."""


class _Remembered(msgspec.Struct, frozen=True):
    repairs: list[Repair]
    build_requires: list[str]
    offered: str
    """Other build requirements might need no repair."""


@dataclass(frozen=True)
class History:
    """Reads and writes the notes on one source and recipe."""

    ctx: BuildContext
    sdist: Sdist
    recipe: Recipe

    def repairs(self) -> list[Repair]:
        """Return the repairs that once made this source build."""
        note = self.ctx.cache.load("repairs", self._key(self.recipe), _Remembered)
        if not note or self.ctx.settings.no_repair:
            return []
        return note.repairs if note.offered == self.ctx.results.offered(note.build_requires) else []

    def last_failure(self) -> LastFailure | None:
        return self.ctx.cache.load("failures", self._key(), LastFailure)

    def note_success(self, repairs: Sequence[Repair], pins: Sequence[BuildRequirement]) -> None:
        if lasting := [each for each in repairs if each.kept and each.kind != "retry"]:
            names = [pin.name for pin in pins]
            note = _Remembered(lasting, names, self.ctx.results.offered(names))
            self.ctx.cache.save("repairs", self._key(self.recipe), note)
        self.ctx.cache.save("failures", self._key(), None)

    def note_failure(self, failure: LastFailure) -> None:
        with suppress(OSError):  # A full disk may be the very failure.
            self.ctx.cache.save("failures", self._key(), failure)

    def _key(self, recipe: Recipe | None = None) -> str:
        # A folder keeps its repairs while it is being edited.
        return digest(self.sdist.folder or self.sdist.source.sha256, self.ctx.target, recipe)
