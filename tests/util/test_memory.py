import pytest

from builder.util.memory import machine_memory
from builder.util.trees import put_file


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/", {}, 8192),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 500, "memory.max": 900}, 500),
        ("0::/a/b", {"a/b/memory.max": 100, "a/memory.max": 500, "c/memory.max": 1}, 100),
        ("5:cpu:/c\n4:memory:/a/b", {"memory/a/memory.limit_in_bytes": 300}, 300),
        ("4:memory:/not/mounted/here", {"memory/memory.limit_in_bytes": 700}, 700),
    ],
)
def test_the_least_limit_on_the_way_up_counts(tmp_path, membership, limits, expected):
    put_file(tmp_path, "proc/meminfo", "MemTotal:  8 kB\n")
    put_file(tmp_path, "proc/self/cgroup", membership)
    for name, limit in limits.items():
        put_file(tmp_path, f"sys/fs/cgroup/{name}", f"{limit}\n")
    assert machine_memory(tmp_path) == expected
