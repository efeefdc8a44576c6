"""Programs that do the same on every machine, so that the host's can be mounted over a root's.

To add one, add a row: its package goes into the lock, and its sample decides whether it is used.
"""

from dataclasses import dataclass

# What a build can turn out to need under QEMU, beside single Python programs.
EVERY_PROGRAM = "every program"
"""Python, and with it the programs of this table."""
EVERY_TOOL = "every compiler and linker"


@dataclass(frozen=True)
class HostTool:
    name: str
    package: str
    program: str
    """Its path below /usr, in the root and among the host's tools."""
    sample: str
    """A shell command, which must print the same with either program."""


_LINES = r"printf 'b 10\né 9\nA 4294967297\n'"

HOST_TOOL_TABLE = (
    HostTool(
        "sh",
        "dash",
        "bin/dash",
        r"""sh -c 'echo $((1 << 40)) /usr/bin/g?? "${0#s}"; printf %x -1; type gcc'""",
    ),
    HostTool(
        "ninja",
        "ninja-build",
        "bin/ninja",
        r"""printf 'rule r\n command = echo $out >$out\nbuild a: r\nbuild b: r a\n' >build.ninja
        ninja --version; ninja -v; cat b; cut -f4- .ninja_log""",
    ),
    HostTool("sed", "sed", "bin/sed", rf"{_LINES} | sed -E 's/([[:lower:]]) (.*)/\U\2 \1/;='"),
    HostTool("grep", "grep", "bin/grep", rf"{_LINES} | grep -bniP '^\w \d{{2,}}'"),
    HostTool("cat", "coreutils", "bin/cat", f"{_LINES} | cat -An"),
    HostTool("rm", "coreutils", "bin/rm", "touch a; rm -v a a"),
    HostTool("expr", "coreutils", "bin/expr", r"expr 4294967297 \* 3; expr é.c : '\(.\)\.'"),
)
