"""What pip's configuration files and `PIP_*` variables say."""

import configparser
import os
import sys
from pathlib import Path

from builder.errors import UsageError
from builder.index import addresses
from builder.index.urls import is_local, is_remote, path_of
from builder.settings import Settings
from builder.util.text import decode

_TRUE = ("1", "y", "yes", "t", "true", "on")


def pip_options(settings: Settings) -> dict[str, str]:
    """Return pip's options by names such as `index_url`. Variables outrank files."""
    if settings.isolated:
        return {}
    variables = {
        name.removeprefix("PIP_").lower(): value
        for name, value in os.environ.items()
        if name.startswith("PIP_") and value
    }
    return _read_files() | variables


def with_pip_indexes(settings: Settings) -> Settings:
    """Add the places that pip is set to use, unless `settings` has --index-url or --no-index."""
    if settings.index_url or settings.no_index:
        return settings
    options = pip_options(settings)
    main = options.get("index_url", "").strip() or None
    if main and main.rstrip("/") == addresses.default_index():
        main = None
    # Raspberry Pi OS names piwheels here. It stays an index that a build can do without.
    extra = [
        url
        for url in options.get("extra_index_url", "").split()
        if url.rstrip("/") != addresses.PIWHEELS or (main and not settings.no_extra_index)
    ]
    # pip's settings serve many projects, so a folder that is absent is no slip.
    links = filter(_may_have_files, options.get("find_links", "").split())
    no_index = options.get("no_index", "").lower() in _TRUE and not settings.extra_index_url
    return settings.replace(
        index_url=main,
        extra_index_url=tuple(dict.fromkeys((*settings.extra_index_url, *extra))),
        find_links=tuple(dict.fromkeys((*settings.find_links, *links))),
        no_index=no_index and not settings.package_index,
    )


def _may_have_files(place: str) -> bool:
    path = path_of(place) if is_local(place) else Path(os.path.expanduser(place))
    try:
        return is_remote(place) or path.is_file() or any(path.iterdir())
    except OSError:
        return False


def _files() -> list[Path]:
    """In rising order of precedence."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    folders = [*(f"{folder}/pip" for folder in system), "/etc"]
    if not (named and os.path.exists(named)):
        folders += ["~/.pip", f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip"]
    files = [Path(os.path.expanduser(folder), "pip.conf") for folder in (*folders, sys.prefix)]
    return [*files, Path(named)] if named else files


def _read_files() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in _files():
        try:
            parser.read_string(decode(path.read_bytes()))
        except OSError:
            continue
        except configparser.Error:
            # The parser's own message quotes the line, which may hold a password.
            raise UsageError(
                f"{path} is not a valid pip configuration file.",
                hint="Mend it, or leave it out with --isolated.",
            ) from None
    return {
        key.removeprefix("--").replace("-", "_"): value
        for section in ("global", "install", "wheel")
        if parser.has_section(section)
        for key, value in parser.items(section)
    }
