"""Makes a root link ARMv6 code, although its own start files and libgcc.a are for ARMv7."""

from collections.abc import Sequence
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.targets.configure import BUILD
from builder.util.trees import put_file

# None of this code passes a float, so that the soft-float port's will do. Without its attributes
# it links with hard-float code.
_FILES = ("crt*.o", "?crt1.o", "libc_nonshared.a", "libgcc.a")

# Of libgcc.a, only what the shared libgcc_s lacks is kept. That one is the board's own.
SCRIPT = f"""
set -e
cd {BUILD}
archive=$(echo usr/lib/gcc/*/*/libgcc.a)
ar xD "$archive" linux-atomic.o linux-atomic-64bit.o
rm "$archive"
ar rcsD "${{archive%.a}}_atomic.a" linux-atomic.o linux-atomic-64bit.o
rm linux-atomic*.o
find usr -type f -exec objcopy -D --remove-section .ARM.attributes {{}} ';'
echo 'GROUP(libgcc_atomic.a AS_NEEDED(libgcc_s.so.1))' >"$archive"
"""
"""Run in the root, this turns what `gather` has put in BUILD into files for the root."""


def gather(packages: Sequence[Path], root: Path, triplet: str, output: Path) -> None:
    """Copy the start files of another port's unpacked packages to where the root has its own."""
    folders = [root / "usr/lib" / triplet, *root.glob(f"usr/lib/gcc/{triplet}/*/")]
    found = [
        file
        for tree in packages
        for place in ("usr/*/lib", "usr/lib/gcc-cross/*/*")
        for pattern in _FILES
        for file in tree.glob(f"data/{place}/{pattern}")
    ]
    if not any(file.name == "libgcc.a" for file in found):
        raise BuildFailure(Cause.MISSING_SYSTEM_PACKAGE, "The start files for ARMv6 are missing.")
    for file in found:
        for own in (folder / file.name for folder in folders):
            if own.is_file():
                put_file(output, str(own.relative_to(root)), file.read_bytes())
