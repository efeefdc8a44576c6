"""What a build needs of dpkg's configuration step, done on the host in milliseconds."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from builder.platforms import Platform
from builder.sandbox.guest_view import CA_BUNDLE, GUEST_SOURCES
from builder.sandbox.protocol import GUEST_CODE, HOME, USER, USER_ID
from builder.targets.pythons.interpreter import Interpreter
from builder.util.trees import link_tree, make_folder, put_file, resolve_inside, vacate

# Mount points. Every root has all of them, so that a guest cannot tell which are in use.
BUILD = "/build"
VENV = "/venv"
HOOKS = "/.hooks"
HOST_TOOLS = "/.hs"
SHIMS = f"{HOST_TOOLS}/shims"
EMULATED = "/.emulated"
VENDOR = "/.vendor"
TWIN = "/.twin"
_MOUNT_POINTS = (BUILD, VENV, HOOKS, HOST_TOOLS, EMULATED, VENDOR, TWIN, GUEST_CODE, HOME)
_SYSTEM_FOLDERS = ("/dev", "/proc", "/sys", "/tmp", "/var/tmp", "/usr/local/bin")

DIST_PACKAGES = "/usr/lib/python3/dist-packages"
DPKG = "var/lib/dpkg"
_CERTIFICATES = "/usr/share/ca-certificates/mozilla"


def specs_path(platform: Platform) -> str:
    """A file that GCC reads on top of its built-in specs."""
    return f"/usr/lib/gcc/{platform.triplet}/specs"


def gcc_specs(
    platform: Platform,
    c_flags: Sequence[str] = (),
    cxx_flags: Sequence[str] = (),
    link_flags: Sequence[str] = (),
) -> str:
    """Flags that reach every build system. CFLAGS does not, and in setuptools it drops -O2."""
    libraries = [flag for flag in link_flags if flag.startswith("-l")]
    # These come last, so that they outrank the build's own.
    keywords = [flag for flag in link_flags if flag.startswith("-z")]
    others = [flag for flag in link_flags if flag not in (*libraries, *keywords)]
    specs = {
        "link": " ".join([f"-z max-page-size={platform.page_size}", *others]),
        "cc1": " ".join(f"%{{,c:{flag}}}" for flag in c_flags),
        "cc1plus": " ".join(cxx_flags),
        "endfile": " ".join(keywords),
        "lib": libraries and f"--push-state --as-needed {' '.join(libraries)} --pop-state",
    }
    if platform.root_needs_newer_cpu:
        specs["self_spec"] = platform.hardware.gcc_self_spec
    return "".join(f"*{name}:\n+ {flags}\n\n" for name, flags in specs.items() if flags)


def own_files(platform: Platform, *, plain: bool = False) -> dict[str, str]:
    """Return the files that we add to Debian's, by path. A `plain` root is not for builds."""
    uname = ("Linux", platform.hostname, platform.kernel, "#1 SMP", platform.machine)
    user = f"{USER}:x:{USER_ID}:{USER_ID}::{HOME}:/bin/bash"
    files = {
        "/etc/passwd": f"root:x:0:0::/root:/bin/sh\n{user}\n",
        "/etc/group": f"root:x:0:\n{USER}:x:{USER_ID}:\n",
        "/etc/hostname": f"{platform.hostname}\n",
        "/etc/hosts": f"127.0.0.1 localhost {platform.hostname}\n",
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        "/etc/resolv.conf": "",
        "/etc/uname": "\n".join(uname) + "\n",
        "/usr/bin/uname": (GUEST_SOURCES / "uname.sh").read_text(),
        f"{Interpreter.of(platform).stdlib}/sitecustomize.py": (
            GUEST_SOURCES / "sitecustomize.py"
        ).read_text(),
        specs_path(platform): gcc_specs(platform),
        CA_BUNDLE: "",
    }
    # Where QEMU must show a newer CPU than the board's, only our uname names the right machine.
    if plain and not platform.root_needs_newer_cpu:
        del files["/etc/uname"], files["/usr/bin/uname"]  # sitecustomize then does nothing.
    return files


def merge_usr(root: Path, *more: str) -> None:
    for name in ("bin", "sbin", "lib", *more):
        make_folder(root / "usr" / name)
        (root / name).symlink_to(f"usr/{name}")


def assemble(root: Path, packages: dict[str, Path], platform: Platform) -> None:
    """Fill an empty folder from unpacked packages, given by name."""
    # Only x86-64 keeps its loader in /lib64, and some builds take that folder as a hint.
    merge_usr(root, *(["lib64"] if platform.architecture == "amd64" else []))
    status = []
    for name, tree in packages.items():
        files = link_tree(tree / "data", root)
        put_file(root, f"{DPKG}/info/{name}.list", os.fsencode("\n".join([*files, ""])))
        status.append(_control_file(tree, "control").rstrip() + "\nStatus: install ok installed\n")
    put_file(root, f"{DPKG}/status", "\n".join(status))
    _choose_alternatives(root, [_control_file(tree, "postinst") for tree in packages.values()])
    make_mount_points(root)


def make_mount_points(root: Path) -> None:
    for folder in _MOUNT_POINTS + _SYSTEM_FOLDERS:
        make_folder(resolve_inside(root, folder))


def add_own_files(root: Path, platform: Platform, *, plain: bool = False) -> None:
    for path, text in own_files(platform, plain=plain).items():
        put_file(root, path, text, 0o755 if text.startswith("#!") else 0o644)
    if plain:
        certificates = sorted(resolve_inside(root, _CERTIFICATES).glob("*.crt"))
        bundle = b"".join(file.read_bytes() for file in certificates if not file.is_symlink())
        put_file(root, CA_BUNDLE, bundle)


def owners(root: Path, filenames: Sequence[str]) -> dict[str, str]:
    """The package of `root` that has a file of each name, where one has."""
    found: dict[str, str] = {}
    for listing in sorted(resolve_inside(root, f"{DPKG}/info").glob("*.list")):
        files = listing.read_bytes()
        for filename in filenames:
            if os.fsencode(f"/{filename}\n") in files:
                found.setdefault(filename, listing.stem.partition(":")[0])
    return found


def _control_file(tree: Path, name: str) -> str:
    with suppress(OSError):
        return resolve_inside(tree, f"control/{name}").read_text(errors="replace")
    return ""


def _choose_alternatives(root: Path, scripts: Sequence[str]) -> None:
    offers = [offer for script in scripts for offer in _alternatives(script)]
    best = {name: links for _, name, links in sorted(offers, key=lambda offer: offer[0])}
    for links in best.values():
        for link, destination in links:
            if resolve_inside(root, destination).exists():
                with suppress(IsADirectoryError):
                    vacate(root, link).symlink_to(destination)


def _alternatives(script: str) -> Iterator[tuple[int, str, list[tuple[str, str]]]]:
    """Priority, name and links of each `update-alternatives --install` in a maintainer script."""
    script = script.replace("\\\n", " ")
    variables = dict(re.findall(r"""^\s*(\w+)=["']?([\w./+-]+)["']?\s*$""", script, re.MULTILINE))
    for call in re.findall(r"^[^#\n]*update-alternatives .*?(--install .*)", script, re.MULTILINE):
        call = re.sub(r"\$\{?(\w+)\}?", lambda use: variables.get(use[1], use[0]), call)
        with suppress(ValueError, IndexError):
            words = shlex.split(call.partition(";")[0])
            starts = [n for n, word in enumerate(words) if word in ("--install", "--slave")]
            yield int(words[4]), words[2], [(words[n + 1], words[n + 3]) for n in starts]
