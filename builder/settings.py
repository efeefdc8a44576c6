"""Settings. Each field is a flag, a `BUILDER_*` variable and a key of the TOML file."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, time
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
import platformdirs
from msgspec import Meta

from builder.errors import UsageError
from builder.util.userfiles import Size, config_dir, convert, read_toml

DEFAULT_TARGET = "bookworm-armv7l"
PIWHEELS = "https://www.piwheels.org/simple"

S = TypeVar("S", bound=msgspec.Struct)
Strings = tuple[str, ...]
Paths = tuple[Path, ...]
Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0, le=10**8)]
Engine = Literal["bwrap", "podman", "docker", "none"]

_PROJECT_PATHS = ("wheel-dir", "find-links", "constraint", "build-constraint", "recipe-dir")
# What is built, but never what a build may reach or use up, nor whom this machine trusts.
_FOR_PROJECTS = (
    *_PROJECT_PATHS,
    *("target", "python", "deps", "extra", "group", "with-debs", "test-command", "test-requires"),
    *("index-url", "extra-index-url", "no-extra-index", "no-index", "package-index", "as-of"),
    *("no-binary", "only-binary", "prefer-binary", "require-hashes"),
    *("pre", "all-releases", "only-final", "config-settings", "env", "apt", "manylinux"),
    *("no-shipped-recipes", "no-repair", "strict", "accept", "emulate-all", "jobs", "timeout"),
)


class Settings(
    msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True
):
    """How to build. `docs/settings.md` describes each field."""

    target: Strings = (DEFAULT_TARGET,)
    python: str | None = None
    python_mirror: str | None = None
    wheel_dir: Path = Path("wheelhouse")
    log: Path | None = None
    deps: bool = False
    extra: Strings = ()
    group: Strings = ()
    with_debs: bool = False
    test_command: str | None = None
    test_requires: Strings = ()
    cache_dir: Path = msgspec.field(default_factory=lambda: platformdirs.user_cache_path("builder"))

    index_url: str | None = None
    extra_index_url: Strings = ()
    no_extra_index: bool = False
    no_index: bool = False
    find_links: Strings = ()
    package_index: Strings = ()
    no_binary: Strings = ()
    only_binary: Strings = ()
    prefer_binary: bool = False
    require_hashes: bool = False
    pre: bool = False
    all_releases: Strings = ()
    only_final: Strings = ()
    as_of: datetime | None = None
    constraint: Paths = ()
    build_constraint: Paths = ()

    isolated: bool = False
    offline: bool = False
    proxy: str | None = None
    cert: Path | None = None
    client_cert: Path | None = None
    trusted_host: Strings = ()
    retries: Annotated[int, Meta(ge=0)] = 4
    index_timeout: Seconds = 15
    debian_mirror: str | None = None
    snapshot_mirror: Strings = ()
    crate_index: str | None = None

    config_settings: Strings = ()
    env: Strings = ()
    apt: Strings = ()
    manylinux: bool = False
    recipe_dir: Paths = ()
    no_shipped_recipes: bool = False
    no_repair: bool = False
    strict: bool = False
    accept: Strings = ()
    rebuild: bool = False
    verify: bool = False
    sign_key: Path | None = None
    emulate_all: bool = False
    compile_cache: bool = False
    allow_network: bool = False
    engine: Engine | None = None
    jobs: Count | None = None

    timeout: Seconds | None = None
    memory: Size | None = None
    max_processes: Count = 2048
    max_disk: Size = Size(30 * 10**9)
    max_output: Size = Size(200 * 10**6)
    max_page_size: Size = Size(100 * 10**6)
    max_download_size: Size = Size(4 * 10**9)
    max_unpacked_size: Size = Size(8 * 10**9)
    max_wheel_size: Size = Size(2 * 10**9)
    max_members: Count = 200_000
    max_rounds: Count = 10_000
    max_depth: Count = 8

    @classmethod
    def load(
        cls,
        flags: Mapping[str, object] | None = None,
        file: Path | None = None,
        project: Path | None = None,
    ) -> "Settings":
        """Read settings from `flags` (by field name), then the environment, then the TOML file.

        The `[tool.builder]` of `project`, a pyproject.toml, comes before that file.
        """
        tables = {f"{project}: tool.builder": project_table(project)} if project else {}
        return load_settings(cls, "BUILDER_", "settings.toml", flags or {}, file, tables=tables)

    def replace(self, **changes: object) -> "Settings":
        """A copy with some fields changed."""
        return msgspec.structs.replace(self, **changes)

    @property
    def variables(self) -> dict[str, str]:
        """What `env` sets in a build, by name."""
        for text in self.env:
            if not re.fullmatch(r"[A-Za-z_]\w*=[^\0]*", text, re.ASCII):
                raise UsageError(f"--env takes NAME=VALUE, not {text.partition('=')[0]!r}.")
        return dict(text.split("=", 1) for text in self.env)

    @property
    def job_count(self) -> int:
        return self.jobs or len(os.sched_getaffinity(0))


def load_settings(
    kind: type[S],
    prefix: str,
    filename: str,
    flags: Mapping[str, object],
    file: Path | None,
    check: Callable[[S, object], None] = lambda layer, origin: None,
    tables: Mapping[str, Mapping[str, object]] = {},
) -> S:
    """Fill a struct from a TOML file, `tables`, variables that start with `prefix`, and flags.

    Each of these outranks the one before. `check` sees each by itself, with the name to blame.
    """
    named = file or os.environ.get(f"{prefix}CONFIG")
    path = Path(named or config_dir() / filename)
    layers: dict[object, Mapping[str, object]] = {}
    if named or path.exists():
        layers[path] = read_toml(path)
    layers.update(tables.items())
    for field in msgspec.structs.fields(kind):
        variable = prefix + field.name.upper()
        if field.name in flags:
            layers[f"--{field.encode_name}"] = {field.name: flags[field.name]}
        elif text := os.environ.get(variable, "").strip():
            layers[variable] = {field.name: _split(text, field.type)}
    values: dict[str, object] = {}
    for origin, data in layers.items():
        layer = _convert(data, kind, origin)
        check(layer, origin)
        values |= {name: getattr(layer, name) for name in (key.replace("-", "_") for key in data)}
    return kind(**values)


def project_table(pyproject: Path) -> dict[str, object]:
    """Read `[tool.builder]`, with its paths made relative to the file. It may be empty."""
    tool = read_toml(pyproject).get("tool")
    table = tool.get("builder", {}) if isinstance(tool, dict) else {}
    if not isinstance(table, dict):
        raise UsageError(f"{pyproject}: tool.builder must be a table.")

    def placed(key: str, value: object) -> object:
        if isinstance(value, list):
            return [placed(key, item) for item in value]
        is_path = isinstance(value, str) and "://" not in value and not value.startswith("~")
        is_file = key in ("target", "python") and re.search(r"\.(toml|tar|tgz|zip)", str(value))
        if is_path and (key in _PROJECT_PATHS or is_file):
            return str(pyproject.parent / str(value))
        return value

    for key in (spelling.replace("_", "-") for spelling in table):
        if key in Settings.__struct_encode_fields__ and key not in _FOR_PROJECTS:
            raise UsageError(
                f"{pyproject}: tool.builder cannot set {key}: that is for whoever runs builder.",
                hint=f"Give --{key} on the command line, or put it in your own settings.toml.",
            )
    return {key: placed(key.replace("_", "-"), value) for key, value in table.items()}


def is_repeatable(kind: Any) -> bool:
    """Whether a field of this type holds several values."""
    return get_origin(kind) is tuple


def misspelt_variables() -> dict[str, str]:
    """Each with its likely correction. Other `BUILDER_*` variables may be another program's."""
    known = {name.upper() for name in Settings.__struct_fields__} | {"CONFIG", "CONFIG_DIR"}
    given = {name.removeprefix("BUILDER_") for name in os.environ if name.startswith("BUILDER_")}
    return {
        f"BUILDER_{name}": f"BUILDER_{match}"
        for name in sorted(given - known)
        for match in get_close_matches(name, known, n=1, cutoff=0.87)
    }


def _split(text: str, kind: Any) -> object:
    if not is_repeatable(kind):
        return text
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _convert(data: Mapping[str, object], struct: type[S], origin: object) -> S:
    fields = {field.encode_name: field for field in msgspec.structs.fields(struct)}
    plain = {}
    for spelling, value in data.items():
        key = spelling.replace("_", "-")
        kind = fields[key].type if key in fields else None
        if kind is None and isinstance(value, dict):
            hint = f"Settings stand at the top of the file, under no [{spelling}] line."
            raise UsageError(f"{origin}: unknown table `{spelling}`.", hint=hint)
        if is_repeatable(kind) and isinstance(value, str):
            value = [value]
        elif is_repeatable(kind) and isinstance(value, dict):
            value = [f"{name}={item}" for name, item in value.items()]
        elif kind is bool and isinstance(value, str):
            value = {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), value)
        elif datetime in get_args(kind):
            value = parse_moment(str(value), origin)
        plain[key] = value
    return convert(plain, struct, origin)


def parse_moment(text: str, origin: object) -> datetime:
    """An ISO date or time, in UTC unless it says otherwise. A date includes its whole day."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise UsageError(
            f"{origin}: {text!r} is not a date.",
            hint="Write it as 2024-05-31 or 2024-05-31T12:00:00Z.",
        ) from None
    if re.fullmatch(r"[\d-]+", text.strip()):
        moment = datetime.combine(moment, time(23, 59, 59, 999999))
    return moment.replace(tzinfo=moment.tzinfo or UTC)
