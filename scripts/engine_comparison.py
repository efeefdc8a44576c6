"""Build real releases under bubblewrap and under another engine, and compare the wheels.

    python -m scripts.engine_comparison docker
    python -m scripts.engine_comparison podman pyyaml==6.0.2   # other releases

It exits with 1 if a build fails or two wheels differ.
"""

import json
import subprocess
import sys
import tempfile

from tests.support.targets import TARGETS_IN_CI

RELEASES = (
    "idna==3.10",  # pure
    "markupsafe==3.0.2",  # C
    "pynvtx==0.3.2",
    "ujson==5.10.0",  # C++
    "pybase64==1.4.0",  # CMake
)


def main(engine, *releases):
    all_equal = True
    for target in TARGETS_IN_CI:
        for release in releases or RELEASES:
            expected, actual = (sha256(release, target, each) for each in ("bwrap", engine))
            equal = expected is not None and expected == actual
            result = f"both {actual}" if equal else f"bwrap {expected}, but {engine} {actual}"
            print(f"{release} for {target}: {result}", flush=True)
            all_equal &= equal
    return not all_equal


def sha256(release, target, engine):
    """Return the wheel's hash, or None if the build fails."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "builder", "run", release, "--json", "--rebuild"]
        command += ["--target", target, "--engine", engine, "-w", folder]
        ran = subprocess.run(command, stdout=subprocess.PIPE)
    return None if ran.returncode else json.loads(ran.stdout)["wheel"]["sha256"]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
