"""The first wheel on an empty cache, beside mmdebstrap and pip, whose root dpkg configures."""

import sys
from dataclasses import replace
from functools import partial
from itertools import pairwise
from unittest.mock import patch

from packaging.requirements import Requirement

from builder.environment.plan import BuildPlan
from builder.events import ignore
from builder.pipeline.attempt import run_attempt
from builder.pipeline.outcomes import until_settled
from builder.pipeline.package import PackageBuilder
from builder.pipeline.tracker import open_tracker
from builder.recipes.files import load_recipe
from builder.sandbox.emulation import emulator_for
from builder.sandbox.guest_view import guest_view
from builder.sandbox.protocol import Mount
from builder.sources.fetch import fetch_source
from builder.targets import configure
from builder.util.trees import make_folder
from scripts.benchmark.peers import pip_wheel, run_or_exit
from scripts.namespaces import run_with_all_ids

# They need no further Debian packages. Between them: C, C++, configure checks, CMake and make.
_IN_BOTH_ROOTS = ("MarkupSafe==3.0.2", "psutil==6.1.1", "llama-cpp-python==0.1.57")


def measure(spec, ours, results):
    with ours.with_empty_cache() as newcomer, results.timing("first", "builder"):
        moments = newcomer.moments_of_output("run", "-w", ours.folder / "wheels", spec)
    results.add("first", "silence", round(max(b - a for a, b in pairwise(moments)), 1))


def measure_with_dpkg(spec, ours, ctx, results):
    record = ours.build(spec)
    root, output = ours.folder / "dpkg-root", make_folder(ours.folder / "dpkg-build")
    with results.timing("first", "mmdebstrap"):
        _mmdebstrap(ctx.target, root)
    configure.make_mount_points(root)
    (root / "etc/hosts").touch()
    mounts = [Mount(output, "/build", writable=True)]
    view = guest_view(root, ctx.target.platform, output, mounts=mounts, network=True)
    with results.timing("first", "pip"):
        run_or_exit(ctx, view, pip_wheel(record["package"], record["version"]))
    configure.add_own_files(root, ctx.target.platform)
    for each in _IN_BOTH_ROOTS:
        results.add("first", "same", ours.build(each)["wheel"]["sha256"] == _in(root, each, ctx))


def _mmdebstrap(target, root):
    command = [
        *("mmdebstrap", "--quiet", "--mode=unshare", "--skip=check/qemu", "--variant=apt"),
        f"--arch={target.platform.architecture}",
        f"--include={','.join(target.packages)},python3-pip",
        *(target.sources[0].suite, root),
    ]
    if run_with_all_ids(command, emulator_for(target.platform)):
        sys.exit("mmdebstrap failed.")


def _in(root, spec, ctx):
    """The sha256 of what builder makes in that root, in place of its own."""
    sdist = fetch_source(Requirement(spec), ctx.finder, ctx.cache, ctx.settings, ignore)
    recipe = load_recipe(sdist, ctx.settings, ctx.target.name, top_level=True)
    preparer, prepare = ctx.preparer, ctx.preparer.build_root

    def with_that_root(*arguments, **options):
        system = prepare(*arguments, **options)
        return replace(system, root=replace(system.root, path=root))

    with open_tracker(ctx, ignore) as tracker, patch.object(preparer, "build_root", with_that_root):
        deps_for = partial(PackageBuilder(ctx, tracker).resolved_deps, emit=ignore)
        attempt = partial(run_attempt, ctx, deps_for=deps_for, tracker=tracker, emit=ignore)
        return until_settled(BuildPlan(sdist, recipe, allow_network=False), attempt).wheel.sha256
