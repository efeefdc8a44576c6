"""What git says of a project folder, and which of its files are secrets.

The folder's own repository is only read. No command here runs a program that it configures.
"""

import hashlib
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from builder.sources.git_command import BareRepository

_SECRET_NAME = re.compile(
    r"(?i)\.env(rc)?|\.env\.(?!example|sample|template|dist).+|.+\.env"
    r"|\.(netrc|pypirc|npmrc|pgpass|htpasswd|git-credentials|ssh|aws|gnupg)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.+\.(key|p12|pfx|jks|keystore|kdbx)"
    r"|\.?(.+[._-])?(secrets?|credentials|token)(\.(json|toml|ya?ml|ini|cfg|txt))"
    r"|\.(secrets?|credentials|token)"
)
_LONGEST_KEY = 10**5


@dataclass
class GitFiles:
    """The tracked and the ignored paths below a folder. Both are empty where git is missing."""

    scratch: Path
    tracked: set[Path] = field(default_factory=set)
    """Files, and the folders that lead to them."""
    ignored: set[Path] = field(default_factory=set)
    """Files, and whole folders."""
    is_checkout: bool = False

    def add(self, folder: Path) -> None:
        """Ask about `folder`. Where git knows no repository for it, its .gitignore files count."""
        if not shutil.which("git"):
            return
        options: tuple[str, ...] = ()
        if (tracked := _git(folder, "ls-files", "-z")) is None:
            _git(self.scratch, "init", "--bare", "--template=", "empty.git")
            options = (f"--git-dir={self.scratch}/empty.git", "--work-tree=.")
        self.is_checkout |= tracked is not None
        for name in tracked or ():
            self.tracked.update(folder / each for each in (Path(name), *Path(name).parents))
        others = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        self.ignored.update(folder / name for name in _git(folder, *options, *others) or ())

    def ignores(self, path: Path) -> bool:
        return path not in self.tracked and not self.ignored.isdisjoint((path, *path.parents))


@dataclass(frozen=True)
class WorkTree:
    """A checkout, with the commit that it stands on."""

    top: Path
    git_dir: Path
    """Where the objects are, which a linked work tree shares with the main one."""
    commit: str

    @classmethod
    def around(cls, folder: Path) -> "WorkTree | None":
        """Find the checkout that tracks files of `folder`."""
        if not (shutil.which("git") and _git(folder, "ls-files", "-z")):
            return None
        said = _output(folder, "rev-parse", "--show-toplevel", "--git-common-dir", "HEAD")
        if not said or len(lines := os.fsdecode(said).split("\n")) != 4:
            return None
        return cls(Path(lines[0]), folder / lines[1], lines[2])

    def matches(self, folder: Path) -> bool:
        """Tell whether the tracked files below `folder` are those of the commit, byte for byte."""
        committed, staged = _git(folder, "ls-tree", "-rz", "HEAD"), _git(folder, "ls-files", "-z")
        entries = [line.split("\t", 1) for line in committed or ()]
        return {name for _, name in entries} == set(staged or ()) and all(
            _has_content(folder / name, *facts.split()[::2]) for facts, name in entries
        )

    def copy_into(self, git: BareRepository) -> tuple[list[bytes], dict[str, bytes]]:
        """Give `git` the objects, tags and index. Return staged objects, and files for `.git`."""
        (git.folder / "objects/info/alternates").write_bytes(bytes(self.git_dir / "objects"))
        tags = self._output("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        (git.folder / "packed-refs").write_bytes(tags)
        files = {}
        if (self.git_dir / "shallow").is_file():
            files["shallow"] = (self.git_dir / "shallow").read_bytes()
            (git.folder / "shallow").write_bytes(files["shallow"])
        if branch := os.fsdecode(self._output("symbolic-ref", "--quiet", "HEAD")).strip():
            files |= {"HEAD": os.fsencode(f"ref: {branch}\n"), branch: f"{self.commit}\n".encode()}
        # These decide whether a file counts as changed.
        options = self._output("config", "--get-regexp", r"^core\.(filemode|autocrlf|eol)$")
        files["config"] = re.sub(rb"core\.(\w+) ?(.*)", rb"[core]\n\1 = \2", options)
        staged = self._output("ls-files", "--stage", "-z")
        git.run("read-tree", "--empty")
        git.run("update-index", "-z", "--index-info", input=staged)
        names = b"".join(line.split()[1] + b"\n" for line in staged.split(b"\0")[:-1])
        found = git.run("cat-file", "--batch-check", input=names).splitlines()
        return [line.split()[0] for line in found if b" blob " in line], files

    def _output(self, *arguments: str) -> bytes:
        return _output(self.top, *arguments) or b""


def _has_content(path: Path, mode: str, name: str) -> bool:
    if mode == "160000":  # A submodule, which need not be checked out.
        inner = WorkTree.around(path) if os.path.lexists(path / ".git") else None
        return not inner or (inner.commit == name and inner.matches(path))
    if path.is_symlink():
        data = os.fsencode(os.readlink(path))
    elif path.is_file():
        data = path.read_bytes()
    else:
        return False
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest() == name


def is_secret(path: Path) -> bool:
    """Say whether a file or folder plainly holds passwords or private keys."""
    if path.suffix == ".pem" and path.is_file():
        with path.open("rb") as file:
            return not re.fullmatch(
                rb"(?s)(?!.*PRIVATE KEY).*-----BEGIN.*", file.read(_LONGEST_KEY)
            )
    return bool(_SECRET_NAME.fullmatch(path.name))


def _git(folder: Path, *arguments: str) -> list[str] | None:
    output = _output(folder, *arguments)
    return None if output is None else os.fsdecode(output).split("\0")[:-1]


def _output(folder: Path, *arguments: str) -> bytes | None:
    # Without fsmonitor and fetching, these commands run nothing, so another user's folder is safe.
    command = ["git", "-c", "core.fsmonitor=false", "-c", "safe.directory=*", *arguments]
    environment = {name: text for name, text in os.environ.items() if not name.startswith("GIT_")}
    environment["GIT_ALLOW_PROTOCOL"] = "none"
    done = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    return None if done.returncode else done.stdout
