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
    """The Debian packages that hold the standard library. An archive's Python has none."""

    @property
    def packages(self) -> tuple[str, ...]:
        """The Debian packages that give this Python on any architecture."""
        return (self.name,) if self.stdlib_packages else ()

    @classmethod
    def of(cls, platform: Platform) -> "Interpreter":
        name, prefix = f"python{platform.python_build}", platform.python_prefix
        packages = () if platform.python_archive else (f"lib{name}-minimal", f"lib{name}-stdlib")
        return cls(name, platform.python_path, f"{prefix}/lib/{name}", packages)
