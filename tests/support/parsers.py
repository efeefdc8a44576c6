"""Each parser that reads a stranger's bytes, with sound inputs for scripts/fuzz.py."""

import io
import json
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from builder.cache.store import Cache
from builder.cache.unpack import unpack
from builder.environment.rust.project import crates_needed
from builder.errors import BuilderError
from builder.index.fetcher import Page
from builder.index.metadata import BadMetadata, metadata_of_sdist, metadata_of_wheel
from builder.index.pages import parse_page
from builder.piplog.reader import read_log
from builder.provenance.envelope import read_claim
from builder.provenance.statement import of_wheelhouse
from builder.recipes.diagnosis import findings
from builder.records.archive import open_location
from builder.records.digest import inputs_digest
from builder.records.folder import WheelFolder
from builder.records.lock import HEADER
from builder.records.model import Record
from builder.records.storage import read_record
from builder.resolve.entries import Selection
from builder.resolve.requirements_file import read_requirements
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.definition import load_target
from builder.wheels import elf  # noqa: F401
from builder.wheels.archive import open_wheel
from builder.wheels.inspection import inspect
from builder.wheels.rewrite import rewrite

TESTS = Path(__file__).parent.parent
PROJECTS = TESTS / "data/projects"
PLATFORM = load_target(DEFAULT_TARGET).platform
SETTINGS = Settings(max_unpacked_size=10**7, max_members=1000)
HASH = "0" * 64

REQUIREMENTS = f"""\
-i https://index.example/simple --pre
--extra-index-url=https://me:secret@other.example/${{HOME}} # comment
-f ./wheels
--no-binary :all: --only-binary a,b
-c constraints.txt
a[x,y]>=1.0,!=1.5.* ; python_version < "3.12" and os_name in "posix"
b==2 \\
    --hash=sha256:{HASH}
c @ https://files.example/c-1.0.tar.gz#sha256={HASH}
-e git+https://git.example/d.git@v1#egg=d&subdirectory=src
./lib[extra] ; sys_platform == "linux"
"""
PYLOCK = f"""\
lock-version = "1.0"
created-by = "x"
requires-python = ">=3.9"
environments = ["sys_platform == 'linux'"]
extras = ["x"]
dependency-groups = ["dev"]
default-groups = ["dev"]
[[packages]]
name = "a"
version = "1.0"
marker = "'dev' in dependency_groups or 'x' in extras"
index = "https://index.example/simple"
sdist = {{url = "https://files.example/a-1.0.tar.gz", size = 1, hashes = {{sha256 = "{HASH}"}}}}
wheels = [{{path = "a-1.0-py3-none-any.whl", hashes = {{sha256 = "{HASH}"}}}}]
[[packages]]
name = "lib"
directory = {{path = "lib", editable = true}}
[[packages]]
name = "c"
vcs = {{type = "git", url = "https://git.example/c", commit-id = "{HASH:.40}", subdirectory = "s"}}
[[packages]]
name = "d"
archive = {{url = "https://files.example/d.zip", hashes = {{sha256 = "{HASH}"}}}}
"""
HTML_PAGE = f"""\
<meta name="pypi:repository-version" content="1.4">
<meta name="pypi:project-status" content="archived">
<base href="../files/">
<a href="a-1.0.tar.gz#sha256={HASH}" data-requires-python="&gt;=3" data-yanked>
a-1.0.tar.gz</a><a href="//[::1]/a-1.0-py3-none-any.whl" data-core-metadata="sha256={HASH}">a</a>
"""
JSON_PAGE = {
    "meta": {"api-version": "1.4"},
    "project-status": {"status": "archived", "reason": "old"},
    "files": [
        {"filename": "a-1.0.zip", "url": "a-1.0.zip", "hashes": {"sha256": HASH}, "size": 1},
        {"filename": "a-1-py3-none-any.whl", "url": "/a", "hashes": {}, "core-metadata": True},
        {"filename": "a-2.tgz", "url": "b", "yanked": "x", "upload-time": "2020-01-01T00:00:00Z"},
    ],
}
METADATA = "Metadata-Version: 2.4\nName: a\nVersion: 1\nRequires-Dist: b>1; extra == 'x'\n"
CARGO_LOCK = f"""\
[[package]]
name = "b"
version = "1.0.0"
source = "registry+https://git.example/crates.io-index"
checksum = "{HASH}"
"""
# Name, tar's type of member, and content or the target of a link.
SDIST = [
    ["a-1/PKG-INFO", "0", METADATA],
    ["a-1/Cargo.lock", "0", CARGO_LOCK],
    ["a-1/Cargo.toml", "0", "[package]\nname = 'a'\n[dependencies]\nb = '1'"],
    ["a-1/d", "5", ""],
    ["a-1/d/soft", "2", "../PKG-INFO"],
    ["a-1/hard", "1", "a-1/PKG-INFO"],
]
WHEEL = [
    ["a/__init__.py", "0", ""],
    ["a-1.dist-info/METADATA", "0", METADATA],
    ["a-1.dist-info/WHEEL", "0", "Wheel-Version: 1.0\nTag: py3-none-any\n"],
    ["a-1.dist-info/RECORD", "0", ""],
]


@dataclass(frozen=True)
class Parser:
    read: Callable[[bytes, Path], object]
    seeds: Callable[[], Iterable[bytes]]


def feed(parser, data, folder):
    """Give `data` to a parser, which may use the empty `folder`. Only its own errors are caught."""
    with suppress(BuilderError):
        PARSERS[parser].read(data, folder)


def saved(path, data):
    path.write_bytes(data)
    return path


def files(*patterns):
    return lambda: [path.read_bytes() for each in patterns for path in sorted(TESTS.glob(each))]


def requirements_in(name, project):
    def read(data, folder):
        shutil.copytree(PROJECTS / project, folder, dirs_exist_ok=True)
        (folder / "constraints.txt").write_text("a<9\n")
        file = read_requirements(saved(folder / name, data))
        with suppress(BuilderError):
            file.apply(SETTINGS, PLATFORM)
            file.hashes(PLATFORM)
        extras, groups = sorted(file.offered.extras), sorted(file.offered.groups)
        for step in (1, 2):  # All of them may conflict.
            with suppress(BuilderError):
                file = read_requirements(
                    folder / name, Selection.of(extras[::step], groups[::step])
                )
                file.with_dependencies = True
                file.for_target(PLATFORM)

    return read


def read_project(data, folder):
    name = "pylock.toml" if b"lock-version" in data else "pyproject.toml"
    requirements_in(name, "uv" if b"tool.uv" in data else "poetry-2")(data, folder)


def read_pip_log(data, folder):
    findings(data.decode(errors="replace").splitlines()[-20:])
    read_log(saved(folder / "pip.log", data)).to_json()


def read_page(data, folder):
    kind = "application/json" if data.startswith(b"{") else "text/html"
    for link in parse_page(Page("https://index.example/simple/a/", kind, data)).links:
        _ = str(link), link.uploaded, link.version("a")


def as_tar(members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type, content = kind.encode(), text.encode() if kind == "0" else b""
            member.size, member.linkname = len(content), "" if kind == "0" else text
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def as_zip(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in {name: content for name, _, content in members}.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def read_archive(data, folder):
    """Read bytes as an sdist and as a wheel. A JSON list of members is packed first."""
    forms = [data]
    with suppress(ValueError, TypeError, AttributeError, IndexError, RecursionError):
        forms = [as_tar(json.loads(data)), as_zip(json.loads(data))]
    for number, form in enumerate(forms):
        path, source = saved(folder / "archive", form), folder / str(number) / "src"
        source.parent.mkdir()
        metadata_of_sdist(path, SETTINGS.max_members)
        with suppress(BadMetadata):
            metadata_of_wheel(path, "a", SETTINGS.max_members)
        with suppress(BuilderError):
            unpack(path, "a-1.tar", source, SETTINGS)
            crates_needed(source, source)
        with suppress(BuilderError), open_wheel(path, "a-1-py3-none-any.whl", SETTINGS) as wheel:
            inspect(wheel, PLATFORM, folder)
            rewrite(wheel, folder / "canonical.whl", timestamp=10**9)


def archive_seeds():
    compiled = [*WHEEL, ["a/b.so", "0", (TESTS / "wheels/elf/extension.elf").read_bytes()]]
    lists = (json.dumps(members).encode() for members in (SDIST, WHEEL))
    return [*lists, as_tar(SDIST), as_zip(WHEEL), as_zip(compiled)]


def read_outputs(data, folder):
    """Read bytes as each of the files that `builder verify` takes."""
    read_claim(saved(folder / "a.intoto.jsonl", data))
    with suppress(BuilderError):
        saved(folder / "pylock.toml", f"{HEADER}\n".encode() + data)
        WheelFolder(folder).read()
    with suppress(ValueError, TypeError, AttributeError, IndexError, RecursionError):
        data = as_tar(json.loads(data)) if data.startswith(b"[[") else data
    path = saved(folder / "given", data)
    with Cache(folder / "cache") as cache, open_location(path, cache, SETTINGS) as location:
        read_record(location.path)


def output_seeds():
    records = [json.loads(data) for data in files("data/records/*")()]
    for record in records:
        del record["debian_packages"][2:], record["host"]["tool_packages"][2:]
        record["inputs_digest"] = inputs_digest(msgspec.convert(record, Record))
    claim = of_wheelhouse({"pylock.toml": HASH}, {}, "t")
    envelope = {"payload": msgspec.json.encode(claim), "signatures": [{"sig": b"x"}]}
    envelope["payloadType"] = "application/vnd.in-toto+json"
    lock = f"""lock-version = "1.0"
    created-by = "builder"
    tool.builder = {{target = "t", apt = ["libffi8"], requested = ["a"]}}
    [[packages]]
    name = "a"
    wheels = [{{path = "a-1-py3-none-any.whl", size = 1, hashes.sha256 = "{HASH}"}}]
    tool.builder.apt = [{{name = "libffi8", version = "3"}}]"""
    export = [["wheelhouse/a.whl", "0", ""], ["record.json", "0", "{}"], [f"files/{HASH}", "0", ""]]
    return [*map(msgspec.json.encode, (*records, envelope, export)), lock.encode(), as_tar(export)]


PARSERS = {
    "requirements": Parser(
        requirements_in("requirements.txt", "poetry-2"),
        lambda: [REQUIREMENTS.encode(), *REQUIREMENTS.encode().splitlines()],
    ),
    "uv-lock": Parser(requirements_in("uv.lock", "uv"), files("data/projects/*/uv.lock")),
    "poetry-lock": Parser(
        requirements_in("poetry.lock", "poetry-2"), files("data/projects/*/poetry.lock")
    ),
    "project": Parser(
        read_project, lambda: [PYLOCK.encode(), *files("data/projects/*/pyproject.toml")()]
    ),
    "log": Parser(read_pip_log, files("piplog/logs/*", "data/failures/*")),
    "page": Parser(read_page, lambda: [HTML_PAGE.encode(), json.dumps(JSON_PAGE).encode()]),
    "archive": Parser(read_archive, archive_seeds),
    "record": Parser(read_outputs, output_seeds),
}
