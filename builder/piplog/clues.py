"""What a log shows in passing: its Python, its machine, and the files of build requirements."""

import re

from builder.machines import MACHINES
from builder.piplog import releases
from builder.piplog.releases import Release

_MOST_FILES = 50_000

_USING_PIP = re.compile(r"Using pip \S+ from .* \(python (\d\.\d{1,2})\)")
_USING_A_SANDBOX = re.compile(r"Using a sandbox for (\w+) \(python (\d\.\d{1,2})\)")
_PYTHON_TAG = re.compile(r"-cp(\d)(\d{1,2})-cp\d")
_PYTHON_PATH = re.compile(r"(?:/python|cpython-|different Python \()([23])\.?(\d{1,2})\b")
_MACHINE = re.compile(rf"linux[\d_]{{0,8}}[_-](armv\dl|{'|'.join(MACHINES)})")
_BY_FAMILY = {row.family: row.name for row in reversed(MACHINES.values())}
_TRIPLET = re.compile(rf"({'|'.join(_BY_FAMILY)})-linux-gnu")
_WHEEL_FILE = re.compile(
    r"(?:Downloading|Using cached|Processing|Found link) (\S+\.whl)(#\S+)?(?: |$)"
)


class Clues:
    """pip's own statements outrank the paths that a build happens to print."""

    def __init__(self) -> None:
        self._stated_python: str | None = None
        self._stated_machine: str | None = None
        self._seen_python: str | None = None
        self._seen_machine: str | None = None
        self._triplet_machine: str | None = None
        self._filenames: dict[Release, str] = {}
        self._hashes: dict[str, str] = {}

    @property
    def python(self) -> str | None:
        return self._stated_python or self._seen_python

    @property
    def machine(self) -> str | None:
        return self._stated_machine or self._seen_machine or self._triplet_machine

    def file_of(self, release: Release) -> tuple[str | None, str | None]:
        """The filename and sha256 of the wheel that was installed, as far as they were shown."""
        filename = self._filenames.get(release)
        return filename, self._hashes.get(filename or "")

    def read_pips_line(self, text: str) -> None:
        if ours := _USING_A_SANDBOX.match(text):
            self._stated_machine, self._stated_python = ours.groups()
        elif not self._stated_python and (using := _USING_PIP.match(text)):
            self._stated_python = using[1]
        elif link := _WHEEL_FILE.match(text):
            digest = re.fullmatch(r"#sha256=([0-9a-f]{64})", link[2] or "")
            self.note_wheel(
                releases.basename(link[1]),
                digest[1] if digest else None,
                used=not text.startswith("Found"),
            )
        elif not text.startswith(("Found link", "Skipping link")):
            self._note_python(text)

    def read_output(self, text: str) -> None:
        self._note_python(text)
        if not self._seen_machine and "linux" in text:
            if machine := _MACHINE.search(text):
                self._seen_machine = machine[1]
            elif not self._triplet_machine and (triplet := _TRIPLET.search(text)):
                self._triplet_machine = _BY_FAMILY[triplet[1]]

    def note_wheel(self, filename: str, sha256: str | None, *, used: bool = True) -> None:
        """Take note of a wheel that fits the log's machine."""
        release = releases.from_filename(filename)
        if not release:
            return
        if sha256 and len(self._hashes) < _MOST_FILES:
            self._hashes[filename] = sha256
        if used and len(self._filenames) < _MOST_FILES:
            self._filenames[release] = filename
        if not self._stated_python and (tag := _PYTHON_TAG.search(filename)):
            self._stated_python = f"{tag[1]}.{tag[2]}"
        if not self._stated_machine and (machine := _MACHINE.search(filename)):
            self._stated_machine = machine[1]

    def _note_python(self, text: str) -> None:
        if not self._seen_python and "ython" in text and (path := _PYTHON_PATH.search(text)):
            self._seen_python = f"{path[1]}.{path[2]}"
