"""What git says of a project folder's files, and which of the ignored ones are secrets."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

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

    def add(self, folder: Path) -> None:
        """Ask about `folder`. Where git knows no repository for it, its .gitignore files count."""
        if not shutil.which("git"):
            return
        options: tuple[str, ...] = ()
        if (tracked := _git(folder, "ls-files", "-z")) is None:
            _git(self.scratch, "init", "--bare", "--template=", "empty.git")
            options = (f"--git-dir={self.scratch}/empty.git", "--work-tree=.")
        for name in tracked or ():
            self.tracked.update(folder / each for each in (Path(name), *Path(name).parents))
        others = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        self.ignored.update(folder / name for name in _git(folder, *options, *others) or ())

    def ignores(self, path: Path) -> bool:
        return path not in self.tracked and not self.ignored.isdisjoint((path, *path.parents))


def is_secret(path: Path) -> bool:
    """Say whether a file or folder plainly holds passwords or private keys."""
    if path.suffix == ".pem" and path.is_file():
        with path.open("rb") as file:
            return not re.fullmatch(
                rb"(?s)(?!.*PRIVATE KEY).*-----BEGIN.*", file.read(_LONGEST_KEY)
            )
    return bool(_SECRET_NAME.fullmatch(path.name))


def _git(folder: Path, *arguments: str) -> list[str] | None:
    # A repository's own configuration could name a program to run.
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    environment = {name: text for name, text in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    return None if done.returncode else os.fsdecode(done.stdout).split("\0")[:-1]
