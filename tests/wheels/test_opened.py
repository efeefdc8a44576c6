"""The libraries that a wheel's code names."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builder.settings import Settings
from builder.wheels.archive import open_wheel
from builder.wheels.inspection import inspect
from builder.wheels.opened import opened_libraries
from tests.support.dists import make_wheel
from tests.wheels.samples import ARMV7

SHARED = "LIBRARIES = {'linux': ['libusb-1.0.so.0'], 'win32': ['usb.dll']}"


def opened(folder, code):
    path = make_wheel(folder, "demo", "1", {"demo/__init__.py": code, "demo/names.py": SHARED})
    with open_wheel(path, path.name, Settings()) as wheel:
        return opened_libraries(wheel, inspect(wheel, ARMV7, folder))


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("CDLL('libsodium.so.23')", {"libsodium.so.23"}),
        ("ffi.dlopen(find_library('sodium') or 'libsodium.dylib')", {"sodium"}),
        ("NAMES = ['gd', 'libgd.so.3']\nfor n in NAMES: cdll.LoadLibrary(n)", {"gd", "libgd.so.3"}),
        ("for n in names.LIBRARIES[sys.platform]: CDLL(n)", {"libusb-1.0.so.0"}),
        ("def load(name): return CDLL(find_library(name))\nload('magic')", {"magic"}),
        ("class A:\n name = 'vlc'\n def f(self): find_library(self.name)", {"vlc"}),
        ("def path(): return '/usr/lib/libzbar.so.0'\nCDLL(path())", {"libzbar.so.0"}),
        ("CDLL('libpq.so.%d' % version)", {"pq"}),
        ("def f(name):\n '''>>> f('libsodium.so')'''\n CDLL(name)", set()),
        ("CDLL(None); CDLL('libc.so.6'); CDLL(Path(__file__).parent)", set()),
        ("print 'old'; CDLL('libsodium.so.23')", set()),
    ],
)
def test_names_are_followed_back_to_their_constants(tmp_path, code, names):
    found = opened(tmp_path, code)
    assert (found.stems | found.files, found.unnamed) == (names, False)


def test_a_name_that_is_computed_is_known_to_be_unknown(tmp_path):
    assert opened(tmp_path, "CDLL(input())").unnamed


PIECES = ["a = b", "b = [a, f(a)]", "def f(a, *b, c=a): return f(CDLL(a), c=b)", "CDLL(a.b[a])"]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "for a, b in b: CDLL(*a)", "\0", "(" * 500])))
def test_circular_or_malformed_code_names_nothing(tmp_path_factory, lines):
    found = opened(tmp_path_factory.mktemp("wheel"), "\n".join(lines))
    assert not found.stems | found.files
