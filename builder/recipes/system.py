"""Repairs that add Debian packages: one function for each source that can name them."""

import re
from collections.abc import Iterable, Iterator

from builder.recipes.situation import Remedy, Situation
from builder.records.recipe import Recipe
from builder.targets.debian.contents import Provider

_ALTERNATIVES = 2
_LIST_SEPARATOR = re.compile(r",? and |, ")


def system_packages(category: str, subject: str, situation: Situation) -> Iterator[Remedy]:
    """Offer the packages that have what a build's output says is missing."""
    if len(names := _LIST_SEPARATOR.split(subject)) > 1:
        # A build that names several at once says the same until it has them all.
        yield from _together(_best_providers(category, names, situation), situation)
        return
    for provider in _missing_providers(category, subject, situation)[:_ALTERNATIVES]:
        recipe = Recipe(apt=(provider.package,))
        remedy = f"the Debian package {provider.package}"
        yield "system-package", remedy, recipe
        if provider.detour:
            known = situation.recipe.environment.get("CPATH")
            path = {"CPATH": ":".join(filter(None, (known, provider.detour)))}
            remedy = f"{remedy} and {provider.detour} on the include path"
            yield "system-package", remedy, recipe | Recipe(environment=path)


def external(situation: Situation) -> Iterator[Remedy]:
    """Offer what the project's own `[external]` table names."""
    packages = _best_providers("prose", situation.declared().external, situation)
    yield from _together(packages, situation, ", for the project's [external] table")


def probed(situation: Situation) -> Iterator[Remedy]:
    """Offer what the build may have looked for with its output hidden."""
    modules = _best_providers("pkg-config", situation.failed_probes, situation)
    yield from _together(modules, situation, ", which pkg-config was asked for")
    named = _best_providers("prose", situation.declared().probed, situation)
    yield from _together(named, situation, ", which setup.py looks for")


def as_debian_builds_it(situation: Situation) -> Iterator[Remedy]:
    """Offer the libraries and tools that Debian builds the project with."""
    if project := situation.debian():
        yield from _together(project.to_build, situation, f", as for Debian's {project.package}")


def _together(packages: Iterable[str], situation: Situation, why: str = "") -> Iterator[Remedy]:
    installed = {package.name for package in situation.root.lock}
    if missing := tuple(name for name in dict.fromkeys(packages) if name not in installed):
        remedy = f"the Debian package{'s' * (len(missing) > 1)} {', '.join(missing)}{why}"
        yield "system-package", remedy, Recipe(apt=missing)


def _best_providers(category: str, names: Iterable[str], situation: Situation) -> list[str]:
    each = (_missing_providers(category, name, situation) for name in list(names)[:50])
    return [providers[0].package for providers in each if providers]


def _missing_providers(category: str, name: str, situation: Situation) -> list[Provider]:
    if not (contents := situation.contents()):
        return []
    providers = contents.providers(category, name)
    installed = {package.name for package in situation.root.lock}
    present = [provider for provider in providers if provider.package in installed]
    # If the root has the file already, all that can be missing is the way to it.
    return [provider for provider in present if provider.detour] if present else providers
