"""A released builder, installed from git history."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

FIRST, LATEST = "974fd59", "cc8e6bd"


def install_release(commit, folder):
    """Return a folder to put on PYTHONPATH. The release's source stays beside it, in `source`."""
    archive = subprocess.check_output(["git", "-C", Path(__file__).parents[2], "archive", commit])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder / "source")
    flags = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target"]
    command = [sys.executable, "-m", "pip", "install", *flags, folder / "site", folder / "source"]
    subprocess.run(command, check=True)
    return folder / "site"
