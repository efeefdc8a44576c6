"""Build and run the manual's two images with the `docker` commands that it prints, and time them.

    python -m scripts.image_trial            # both
    python -m scripts.image_trial builder    # the one of this name

No image is pulled: each `docker build` gets one more argument, a BASE that mmdebstrap has made,
with this machine's certificate authorities and BUILDER_* variables. It needs root, mmdebstrap and
QEMU's binfmt handlers. The armv7l image takes many minutes. The bases stay for the next run, as
localhost/builder-trial-base.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from builder.sandbox.emulation import host_architecture
from builder.sandbox.guest_view import CA_BUNDLE
from builder.util.files import sha256_of
from builder.util.trees import put_file

PROJECT = Path(__file__).parents[1]
VOLUME = "builder-cache"


@dataclass(frozen=True)
class Image:
    name: str
    suite: str
    architecture: str | None = None
    platform: str | None = None


IMAGES = (
    Image("builder", "trixie"),
    Image("builder-armv7l", "bookworm", "armhf", "linux/arm/v7"),
)


def main(names):
    for image in IMAGES:
        if not names or image.name in names:
            with tempfile.TemporaryDirectory() as folder, ExitStack() as removals:
                try_image(image, Path(folder), removals)


def try_image(image, folder, removals):
    manual = (PROJECT / "docs/hosts.md").read_text()
    commands = printed_commands(manual, image.name)
    base = f"localhost/builder-trial-base:{image.name}"
    claim("image", image.name, removals)
    if any(VOLUME in command for command in commands):
        claim("volume", VOLUME, removals)
    if not exists("image", base):
        import_base(image, base)
    subprocess.run(["git", "clone", "--quiet", PROJECT, folder], check=True)
    for command in commands:
        start = time.monotonic()
        with_base = command.replace("docker build", f"docker build --build-arg BASE={base}")
        subprocess.run(with_base, shell=True, cwd=folder, stdout=sys.stderr, check=True)
        verb = command.partition("docker ")[2].split()[0]
        print(f"{image.name}: docker {verb} took {time.monotonic() - start:.0f} s", flush=True)
    for wheel in sorted(folder.glob("*/*.whl")):
        print(f"{image.name}: {sha256_of(wheel)} {wheel.name}", flush=True)


def printed_commands(manual, name):
    """Return the `docker build` and `docker run` commands of a page that name this image."""
    lines = re.findall(
        r"^    ((?:\w+=\w+ )?docker (?:build|run) .*)", manual.replace("\\\n", ""), re.M
    )
    return [line for line in lines if name in line.split()]


def exists(kind, name):
    return not subprocess.run(["docker", kind, "inspect", name], capture_output=True).returncode


def claim(kind, name, removals):
    """Stop if Docker has something of this name. Otherwise, it is ours to remove at the end."""
    if exists(kind, name):
        sys.exit(f"Docker already has the {kind} {name}. Rename or remove it first.")
    removals.callback(subprocess.run, ["docker", kind, "rm", name], capture_output=True)


def import_base(image, name):
    make = ["mmdebstrap", "--quiet", "--variant=apt", "--include=ca-certificates"]
    make += [f"--arch={image.architecture}", "--skip=check/qemu"] if image.architecture else []
    make += [
        '--essential-hook=mkdir -p "$1/usr/local/share"',
        "--essential-hook=copy-in /usr/local/share/ca-certificates /usr/local/share",
    ]
    with tempfile.NamedTemporaryFile(suffix=".tar") as files:
        subprocess.run([*make, image.suite, files.name], check=True)
        load_image(Path(files.name), image.platform or f"linux/{host_architecture()}", name)


def load_image(files, platform, name):
    """Make an image of a tar. `docker import` would do, but 20.10 ignores its --platform."""
    variables = [f"{k}={v}" for k, v in os.environ.items() if k.startswith("BUILDER_")]
    config = {
        **dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False)),
        "config": {"Env": [*variables, f"SSL_CERT_FILE={CA_BUNDLE}"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256_of(files)}"]},
        "history": [{"created_by": "mmdebstrap"}],
    }
    tag = name if ":" in name else f"{name}:latest"
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(whole := Path(folder, "image.tar"), "w") as archive:
            archive.add(files, "layer.tar")
            for member, value in (("config.json", config), ("manifest.json", manifest)):
                archive.add(put_file(Path(folder), member, json.dumps(value)), member)
        subprocess.run(["docker", "load", "--input", whole], stdout=sys.stderr, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
