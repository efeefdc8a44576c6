"""The root of `--engine none`: this machine's own system, which no lock describes."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.platforms import Platform
from builder.targets.roots import Root


def own_root(platform: Platform) -> Root:
    return Root(Path("/"), (), platform, None)


def require_installed(packages: Sequence[str], *, rust: bool) -> None:
    """Raise unless this system has what a build needs. It is the user's, so nothing is added."""
    if rust:
        raise BuildFailure(
            Cause.MISSING_SYSTEM_PACKAGE,
            "The package needs Rust, which --engine none does not provide.",
            hint="Build it on the host, with another engine.",
        )
    if missing := " ".join(name for name in packages if not _is_installed(name)):
        raise BuildFailure(
            Cause.MISSING_SYSTEM_PACKAGE,
            f"This system lacks {missing}, and --engine none installs nothing.",
            hint=f"Run `apt-get install {missing}`, as in an image made from this one.",
        )


def _is_installed(name: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ", "--", name]
    return b"installed" in subprocess.run(query, capture_output=True).stdout.split()
