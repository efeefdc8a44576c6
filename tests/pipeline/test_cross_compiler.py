"""When a build gets the cross compiler that its target lacks.

The real one takes twenty CPU minutes, so these tests only note that it was asked for.
"""

from dataclasses import replace

import pytest

import builder
from builder.errors import BuildFailure, Cause
from builder.targets import prepared
from builder.targets.host_speed import cross_compiler
from tests.support.projects import tiny_sdist

FILES = {"a.c": "\n" * 10**6, "unused.c": "\n" * 10**7}


@pytest.mark.parametrize(
    ("flag", "it_builds", "counts"),
    [
        ("-fstack-protector-strong", True, [0, 1, 1, 1]),
        ("-fstack-protector-strong", False, [0, 1, 1, 2]),
        ("-fno-stack-protector", True, [0, 0, 0, 0]),
    ],
)
def test_it_is_built_once_emulated_compiling_adds_up_to_its_cost(
    own_cache, tmp_path, monkeypatch, flag, it_builds, counts
):
    asked, usual = [], prepared.host_speed

    def build(*_):
        asked.append(True)
        if not it_builds:
            raise BuildFailure(Cause.HOST, "The cross compiler did not build.")

    def lacking(*arguments):
        return replace(usual(*arguments), lacks_a_fix=not (asked and it_builds))

    monkeypatch.setattr(cross_compiler, "build", build)
    monkeypatch.setattr(cross_compiler, "CPU_SECONDS", 150)
    monkeypatch.setattr(prepared, "host_speed", lacking)
    settings = builder.Settings(cache_dir=own_cache, wheel_dir=tmp_path / "out")
    command = f"run('gcc {flag} -O2 -c a.c -o a.o')"

    for version, count in enumerate(counts):
        sdist = tiny_sdist(tmp_path, "large", str(version), build=command, files=FILES)
        assert builder.build(sdist, settings).wheel
        assert len(asked) == count
