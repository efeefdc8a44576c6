"""What repairs are chosen from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from builder.recipes.declared import Declared
from builder.recipes.diagnosis import Diagnosis
from builder.records.model import BuildRequirement
from builder.records.recipe import Recipe
from builder.sources.sdist import Sdist
from builder.targets.debian.contents import Contents
from builder.targets.debian.projects import DebianProject
from builder.targets.roots import Root

Remedy = tuple[str, str, Recipe]
"""A repair's kind, its description, and what it adds to the recipe."""


@dataclass(frozen=True)
class Situation:
    """The attempt that is to be mended."""

    sdist: Sdist
    recipe: Recipe
    root: Root
    requirements: Sequence[BuildRequirement]
    findings: Sequence[Diagnosis]
    contents: Callable[[], Contents | None]
    """Opens the target's index of files, which is large, if it can be had."""
    declared: Callable[[], Declared]
    """Reads what the source names, for which it must be unpacked."""
    debian: Callable[[], DebianProject | None]
    """Asks Debian about the project."""
    failed_probes: Sequence[str] = ()
    """The modules that pkg-config was last asked for in vain."""
