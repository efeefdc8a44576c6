"""Connect to an S3 bucket, given the farm's settings and the `AWS_*` variables."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

from obstore.store import S3Store

from builder.errors import UsageError
from builder.farm.config import FarmConfig

SMALL_UPLOAD = 256 * 1024
"""The bytes that even a slow uplink sends well within `_SILENCE`."""

_SILENCE = timedelta(seconds=30)
_ONE_UPLOAD = timedelta(minutes=15)
# The default of 30 s covers the body too, which a slow client may read for longer.
_ONE_DOWNLOAD = timedelta(hours=1)

# Each setting, and the variables that stand in for it, the strongest first.
_VARIABLES = {
    "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    "access_key_id": ("AWS_ACCESS_KEY_ID",),
    "secret_access_key": ("AWS_SECRET_ACCESS_KEY",),
    "session_token": ("AWS_SESSION_TOKEN",),
}
_ENDPOINT = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::(\d+))?(?:/[\w./-]*)?", re.ASCII)


def connect(url: str, config: FarmConfig) -> tuple[S3Store, S3Store]:
    """Make a client for everything but large uploads, and one for those."""
    name, _, prefix = url.removeprefix("s3://").partition("/")
    options = _options(config)
    if endpoint := options.get("endpoint", ""):
        # Under this name, a variable would outrank the setting.
        options["aws_endpoint_url_s3"] = endpoint

    def client(**timeouts: timedelta) -> S3Store:
        http: Any = {"allow_http": endpoint.startswith("http://"), **timeouts}
        return S3Store(
            name,
            prefix=prefix or None,
            client_options=http,
            # Not every S3 server has DeleteObjects, and files are deleted one by one anyway.
            disable_bulk_delete=True,
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)},
            **options,
        )

    # With no keys, the variables may say how to get those of the machine's role.
    with _variables_hidden() if "access_key_id" in options else nullcontext():
        # The time that a request takes to send counts as silence, which a slow uplink would exceed.
        return client(timeout=_ONE_DOWNLOAD, read_timeout=_SILENCE), client(timeout=_ONE_UPLOAD)


@contextmanager
def _variables_hidden() -> Iterator[None]:
    """Keep obstore from adding every `AWS_*` variable to the settings, as it always does."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("AWS_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _options(config: FarmConfig) -> dict[str, Any]:
    """Gather and check the settings. obstore panics at a value that fits no URL or header."""
    options = {}
    for name, variables in _VARIABLES.items():
        sources = {f"The `s3-{name.replace('_', '-')}` setting": getattr(config, f"s3_{name}")}
        # A token belongs to one key, so that of the variables is not for the settings' key.
        if not (name == "session_token" and config.s3_access_key_id):
            sources |= {variable: os.environ.get(variable) for variable in variables}
        if origin := next((origin for origin, value in sources.items() if value), None):
            options[name] = value = sources[origin]
            if name == "endpoint":
                _check_endpoint(value, origin)
            elif not (value.isascii() and value.isprintable()):
                raise UsageError(
                    f"{origin} has a line break or another odd character.", hint="Copy it again."
                )
    return options


def _check_endpoint(endpoint: str, origin: str) -> None:
    if not (match := _ENDPOINT.fullmatch(endpoint)) or int(match[1] or 0) > 65535:
        raise UsageError(
            f"{origin} is not the address of an S3 server.",
            hint="Write it as https://HOST or http://HOST:PORT.",
        )
