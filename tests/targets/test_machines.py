"""The table of CPUs, against QEMU, pyelftools and packaging."""

import io
import subprocess

import pytest
from packaging.tags import Tag

from builder.machines import MACHINES, machine_named
from builder.sandbox.emulation import static_qemu
from builder.sandbox.trial_program import trial_program
from builder.targets.debian.projects import find_project
from builder.targets.definition import all_targets, load_target
from builder.wheels.elf import read_elf

PLATFORMS = {target.platform.machine: target.platform for target in all_targets()}


@pytest.mark.parametrize("platform", PLATFORMS.values(), ids=PLATFORMS)
def test_a_row_agrees_with_its_target_and_its_program_runs(platform, tmp_path):
    row, program = MACHINES[platform.machine], tmp_path / "trial"
    assert (row.architecture, row.triplet) == (platform.architecture, platform.triplet)
    assert read_elf(io.BytesIO(trial_program(platform))).machine == row.family
    if not (qemu := static_qemu(row.family)):
        pytest.skip("no QEMU is installed")
    program.write_bytes(trial_program(platform))
    program.chmod(0o755)
    assert subprocess.run([qemu, "-cpu", platform.cpu, program]).returncode == 0


def test_a_machine_that_the_table_lacks_is_like_its_family():
    assert machine_named("armv8l", "arm-linux-gnueabihf").bits == 32
    assert not machine_named("s390x", "s390x-linux-gnu").exit_instructions


def test_only_armv6_has_no_manylinux_tag():
    def has_one(name):
        platform = load_target(f"trixie-{name}").platform
        return Tag("cp313", "cp313", f"manylinux_2_39_{name}") in platform.tag_ranks()

    assert [name for name in PLATFORMS if not has_one(name)] == ["armv6l"]


@pytest.mark.parametrize(
    ("machine", "expected"),
    [("armv7l", "a c e"), ("aarch64", "a b d"), ("riscv64", "a c d")],
)
def test_debians_build_dependencies_are_those_of_the_machine(tmp_path, machine, expected):
    (tmp_path / "relations").write_text(
        "\nPackage: python3-x\n\nBinary: python3-x\nBuild-Depends: a-dev [linux-any],"
        " b-dev [amd64 arm64], c-dev [!arm64], d-dev [!armel !armhf], e-dev [any-arm]\n"
    )
    project = find_project(tmp_path / "relations", "x", MACHINES[machine])
    assert project.to_build == tuple(f"{name}-dev" for name in expected.split())
