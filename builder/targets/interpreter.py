"""Where a root has its Python."""

from dataclasses import dataclass

from builder.platforms import Platform


@dataclass(frozen=True)
class Interpreter:
    """The Python that a target builds for, as a guest sees it."""

    name: str
    """`python3.11`."""
    path: str
    stdlib: str
    stdlib_packages: tuple[str, ...]
    """The Debian packages that hold the standard library."""

    @classmethod
    def of(cls, platform: Platform) -> "Interpreter":
        """Return the suite's own Python."""
        name = f"python{platform.python_series}"
        packages = (f"lib{name}-minimal", f"lib{name}-stdlib")
        return cls(name, f"/usr/bin/{name}", f"/usr/lib/{name}", packages)
