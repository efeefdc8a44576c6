"""A build with its import for each target. `scripts/test-targets` runs it for all that we ship."""

from builder.targets.definition import all_targets, load_target
from tests.support.targets import CHECK, CHECKED, TARGETS_IN_CI, mixed_sdist


def pytest_generate_tests(metafunc):
    every = [target.name for target in all_targets()]
    metafunc.parametrize("name", every if metafunc.config.option.all_targets else TARGETS_IN_CI)


def test_c_and_cxx_are_built_at_host_speed_and_imported(cli, tmp_path, name):
    platform, sdist = load_target(name).platform, mixed_sdist(tmp_path, "mixed", "1.0")

    ran = cli.run(sdist, "--target", name, "--test-command", CHECK)

    assert ran.wheel.name.endswith(f"-{platform.python_abi}-linux_{platform.machine}.whl")
    assert ran.record["test"]["lines"] == CHECKED
    assert set(ran.warnings) <= {"host-speed"}
    if platform.twin:
        assert "python" in ran.record["host_speed_tools"]
        assert not ran.record["host"]["emulated_programs"]
