from functools import partial

import pytest

from builder.events import ignore
from builder.pipeline.context import open_context
from builder.sandbox.engines import AUTOMATIC, open_engine
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.definition import load_target
from tests.support.sandboxes import HOST_TARGET, open_box, require_engine


@pytest.fixture(scope="session")
def target():
    return load_target(DEFAULT_TARGET)


@pytest.fixture(scope="session")
def root(warm_cache, target):
    with (
        open_context(Settings(cache_dir=warm_cache), target) as ctx,
    ):
        yield ctx.preparer.build_root([], ignore).root


@pytest.fixture(scope="session", params=AUTOMATIC)
def engine(request, target, warm_cache):
    require_engine(request.param)
    return open_engine(request.param, target.platform, warm_cache)


@pytest.fixture
def docker():
    require_engine("docker")


@pytest.fixture
def new_box(engine, root, tmp_path):
    # Engines take mounts as comma-separated fields.
    return partial(open_box, engine, root.path, root.platform, tmp_path / 'a "b", c:d')


@pytest.fixture
def host_target(tmp_path):
    path = tmp_path / "host.toml"
    path.write_text(HOST_TARGET)
    return path
