"""Three senses in which a specifier pins a version, from the loosest to the strictest."""

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from builder.index.filenames import parse_version


def is_exact(specifier: SpecifierSet) -> bool:
    """Tell whether any clause is `===`, or `==` with no wildcard. It may choose a yanked file."""
    return any(
        clause.operator == "===" or (clause.operator == "==" and not clause.version.endswith("*"))
        for clause in specifier
    )


def pinned_version(specifier: SpecifierSet) -> Version | None:
    """Return the version that an exact clause names, if it is a valid one."""
    exact = (clause.version for clause in specifier if clause.operator in ("==", "==="))
    return next(filter(None, map(parse_version, exact)), None)


def sole_version(specifier: SpecifierSet) -> Version | None:
    """Return the version of a specifier that is one `==` clause and nothing else."""
    is_alone = [clause.operator for clause in specifier] == ["=="]
    return pinned_version(specifier) if is_alone else None
