"""The import check under --test-on, for a wheel that is not part of a wheelhouse."""

from msgspec import structs

from builder.environment.venv import PinnedWheel
from builder.events import Emit
from builder.pipeline.checks.imports import Importing, on_a_board
from builder.pipeline.checks.trial import try_imports
from builder.pipeline.context import BuildContext
from builder.records.model import Record
from builder.wheels.archive import open_wheel


def import_on_boards(ctx: BuildContext, record: Record, emit: Emit) -> Record:
    """Add what the kernels of --test-on show of a wheel by itself."""
    if not (ctx.boards and record.wheel):
        return record
    name, filename = record.package, record.wheel.filename
    wheel = PinnedWheel.of(name, record.version, filename, ctx.cache.path_of(record.wheel.sha256))
    warnings, packages = list(record.warnings), {*record.apt_dependencies}
    (elsewhere,) = try_imports(ctx, [wheel], packages, emit, commands_of=[name])
    for board in ctx.boards:
        (trial,) = try_imports(ctx, [wheel], packages, emit, commands_of=[name], board=board)
        packages |= {*trial.packages}
        with open_wheel(wheel.wheel, filename, ctx.settings) as archive:
            importing = Importing(archive, ctx.target.platform, trial, True, True, True)
            warnings += on_a_board(importing, elsewhere, board)
    return structs.replace(
        record, warnings=tuple(warnings), apt_dependencies=tuple(sorted(packages))
    )
