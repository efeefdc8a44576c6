"""Versions of crates, and requirements on them, by cargo's rules."""

import re

_VERSION = re.compile(r"(\d{1,20})\.(\d{1,20})\.(\d{1,20})(?:-([\w.-]+))?(?:\+[\w.-]+)?")
_CLAUSE = re.compile(
    r"\s*(>=|<=|[=<>~^])?\s*(\d{1,20}(?:\.\d{1,20}){0,2})?((?:\.?[*xX])*)(?:-([\w.-]+))?(?:\+\S+)?\s*"
)

Order = tuple[tuple[int, ...], tuple[tuple[int, int, str], ...]]


def order_of(version: str) -> Order:
    """Return a key that sorts versions. An invalid one comes first."""
    match = _VERSION.fullmatch(version)
    return _order(tuple(map(int, match.groups()[:3])), match[4]) if match else ((), ())


def allows(requirement: str, version: str) -> bool:
    """Tell whether a requirement such as `1.2` or `>=0.3, <0.5` allows a version."""
    clauses = [_CLAUSE.fullmatch(text) for text in requirement.split(",")]
    numbers, label = order = order_of(version)
    if not (numbers and all(clauses)):
        return False
    is_release = names_it = label == _order((), None)[1]
    for clause in filter(None, clauses):
        given = tuple(map(int, clause[2].split("."))) if clause[2] else ()
        # A pre-release must be asked for with those very numbers.
        names_it |= not is_release and bool(clause[4]) and given == numbers
        if not _holds(clause[1] or ("=" if clause[3] else "^"), given, clause[4], order):
            return False
    return names_it


def _holds(operator: str, given: tuple[int, ...], label: str | None, version: Order) -> bool:
    numbers = version[0]
    # A partial version stands for all that begin with it.
    own = version if len(given) == 3 else _order(numbers[: len(given)], None)
    bound = _order(given, label)
    if operator == "^":
        fixed = next((at + 1 for at, number in enumerate(given) if number), len(given))
    else:
        fixed = min(len(given), 2) if operator == "~" else 0
    if numbers[:fixed] != given[:fixed]:
        return False
    outcomes = {"=": own == bound, "<": own < bound, "<=": own <= bound, ">": own > bound}
    return outcomes.get(operator, own >= bound)


def _order(numbers: tuple[int, ...], label: str | None) -> Order:
    if not label:
        return numbers, ((2, 0, ""),)
    parts = label.split(".")
    return numbers, tuple((0, int(p[:20]), "") if p.isdecimal() else (1, 0, p) for p in parts)
