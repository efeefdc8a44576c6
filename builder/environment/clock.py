"""The time of day as a build's Python and its `date` tell it.

Compilers and CMake need no help: they go by SOURCE_DATE_EPOCH.
"""

from pathlib import Path

from builder.environment.plan import BuildPlan
from builder.sandbox.guest_view import GUEST_SOURCES
from builder.util.trees import put_file


def set_clock(venv: Path, python: str, plan: BuildPlan, source_date: int) -> None:
    """Give a virtual environment the clock that `plan` asks for, if that is not the real one."""
    if plan.recipe.fixed_clock:
        for_python, for_date = f"fixed={source_date}", f"@{source_date}"
    elif plan.clock_ahead:
        for_python, for_date = f"ahead={plan.clock_ahead}", f"{plan.clock_ahead} seconds"
    else:
        return
    module = f"lib/{python}/site-packages/_builder_clock"
    put_file(venv, f"{module}.py", (GUEST_SOURCES / "clock.py").read_text())
    put_file(
        venv, f"{module}.pth", f"import _builder_clock as clock; clock.install({for_python})\n"
    )
    date = (GUEST_SOURCES / "date.sh").read_text().replace("@WHEN@", for_date)
    put_file(venv, "bin/date", date, 0o755)
