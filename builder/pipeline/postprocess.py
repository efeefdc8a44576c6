"""What is done to a wheel after the backend has written it."""

from collections.abc import Sequence

import msgspec
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from builder.cache.store import Cache
from builder.cache.unpack import EARLIEST
from builder.environment.build import BuildEnvironment
from builder.environment.plan import EPOCH
from builder.errors import Cause
from builder.pipeline.identity import check_identity
from builder.records.model import Wheel
from builder.settings import Settings
from builder.util.files import open_untrusted
from builder.wheels.archive import check_tags, open_wheel
from builder.wheels.names import with_own_platform, with_tags
from builder.wheels.rewrite import rewrite


def canonicalize_wheel(
    env: BuildEnvironment, filename: str, cache: Cache, settings: Settings
) -> tuple[str, Version, Wheel]:
    """Check the backend's wheel and store it with fixed order, times and modes.

    Return the project's name and version, as the wheel gives them, and the stored wheel.
    """
    canonical, epoch = env.folder / "canonical.whl", env.variables.get(EPOCH, "")
    limit, cause = settings.max_wheel_size, Cause.BAD_WHEEL
    with (
        open_untrusted(env.folder / "build", f"dist/{filename}", limit=limit, cause=cause) as file,
        open_wheel(file, filename, settings) as wheel,
    ):
        name, version = check_identity(wheel.metadata, env.plan)
        platform, replaced = env.plan.system.root.platform, {}
        if not settings.no_repair and (own := with_own_platform(filename, platform)):
            filename, tags = own, sorted(map(str, parse_wheel_filename(own)[3]))
            with wheel.open(member := f"{wheel.dist_info}/WHEEL") as content:
                replaced = {member: with_tags(content.read(), tags)}
        else:
            check_tags(wheel, platform)
        timestamp = int(epoch) if epoch.isdecimal() else EARLIEST
        members = rewrite(wheel, canonical, timestamp=timestamp, replaced=replaced)
    path = cache.add_file(canonical, move=True)
    size = path.stat().st_size
    return name, version, Wheel(filename=filename, size=size, sha256=path.name, members=members)


def retag(wheel: Wheel, tags: Sequence[str], cache: Cache, settings: Settings) -> Wheel:
    """Store a canonical wheel again with `tags` in its WHEEL file, as `pip check` wants them."""
    if not tags:
        return wheel
    with (
        cache.scratch("retag") as folder,
        open_wheel(cache.path_of(wheel.sha256), wheel.filename, settings) as archive,
    ):
        with archive.open(name := f"{archive.dist_info}/WHEEL") as file:
            replaced = {name: with_tags(file.read(), tags)}
        members = rewrite(
            archive, folder / "wheel", timestamp=archive.time(name), replaced=replaced
        )
        path = cache.add_file(folder / "wheel", move=True)
    size = path.stat().st_size
    return msgspec.structs.replace(wheel, size=size, sha256=path.name, members=members)
