"""Python source, read as data."""

import ast
import warnings


def parse_python(source: bytes | str) -> ast.Module:
    """Parse untrusted source. What this Python cannot parse counts as empty."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])
