"""Load the farm's settings. Each is a `BUILDER_FARM_*` variable and a key of `farm.toml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
import platformdirs
from croniter import CroniterError, croniter
from msgspec import Meta

from builder.errors import UsageError
from builder.settings import Count, Seconds, load_settings
from builder.util.userfiles import Size

WebAddress = Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*\Z")]

_LONGEST_DELAY = 3600


class FarmConfig(
    msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True
):
    """Hold the farm's settings. `docs/farm-operation.md` describes each field."""

    dir: Path = msgspec.field(
        default_factory=lambda: platformdirs.user_data_path("builder") / "farm"
    )
    database: str | None = None
    store: str | None = None
    s3_endpoint: str | None = None
    s3_region: str | None = None
    s3_access_key_id: str | None = None
    s3_secret_access_key: str | None = None
    s3_session_token: str | None = None

    schedule: str = "*/10 * * * *"
    follow_index: bool = False
    follow_latest: Annotated[int, Meta(ge=0)] = 1
    verify_share: Annotated[float, Meta(ge=0, le=1)] = 0.05
    max_attempts: Count = 12
    retry_delay: Seconds = 10

    name: Annotated[str, Meta(pattern=r"^[\w.-]{1,100}\Z")] | None = None
    slots: Count | None = None
    min_free_disk: Size = Size(2 * 10**9)
    min_free_memory: Size = Size(300 * 10**6)
    grace: Annotated[float, Meta(ge=0)] = 20
    worker_timeout: Annotated[float, Meta(ge=1)] = 30
    heartbeat_file: Path | None = None

    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    public_url: WebAddress | None = None

    @classmethod
    def load(
        cls, flags: Mapping[str, object] | None = None, file: Path | None = None
    ) -> "FarmConfig":
        """Read settings from `flags` (by field name), then the environment, then the TOML file."""
        given = {name: value for name, value in (flags or {}).items() if value is not None}
        return load_settings(cls, "BUILDER_FARM_", "farm.toml", given, file, _check)

    def replace(self, **changes: object) -> "FarmConfig":
        return msgspec.structs.replace(self, **changes)

    @property
    def heartbeat(self) -> float:
        """Return the seconds between a worker's heartbeats."""
        return self.worker_timeout / 10

    def back_off(self, faults: int) -> float:
        """Return the seconds to wait after this many faults in a row."""
        return min(self.retry_delay * 2.0 ** min(faults - 1, 30), _LONGEST_DELAY)


def check_schedule(cron: str, origin: object) -> None:
    if not croniter.is_valid(cron, second_at_beginning=True):
        raise UsageError(
            f"{origin}: {cron!r} is not a cron schedule.",
            hint='Write five fields, as in "*/10 * * * *", or six with the seconds first.',
        )
    try:
        croniter(cron, second_at_beginning=True).get_next()
    except CroniterError:
        message = f"{origin}: the schedule {cron!r} never falls due."
        raise UsageError(message, hint="Check its day and month.") from None


def _check(config: FarmConfig, origin: object) -> None:
    check_schedule(config.schedule, origin)
