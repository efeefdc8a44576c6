"""The program that a root has in place of its Python or a compiler, and that starts the host's.

A script could not do this: a shell loses the first argument, and adds to the environment.
"""

from builder.machines import MACHINES
from builder.sandbox.trial_program import machine_code, static_program

_ROOM_FOR_OPTION = 0x40
# This is for x86-64 hosts only. At the start, the stack holds argc, argv and the environment.
_ASSEMBLY = """
59                    pop rcx                  argc, whose place makes room for the option
48 8d 54 cc 08        lea rdx, [rsp+rcx*8+8]   the environment
58                    pop rax                  argv[0]
48 8d 35 19 00 00 00  lea rsi, [rip+0x19]      the option, which follows this code
48 8d 7e 40           lea rdi, [rsi+0x40]      the program, which follows the option
80 3e 00              cmp byte [rsi], 0
48 0f 44 f0           cmovz rsi, rax           argv[0] again, for want of an option
56                    push rsi
50                    push rax
48 89 e6              mov rsi, rsp
b8 3b 00 00 00        mov eax, 59              execve
0f 05                 syscall
0f 0b                 ud2
"""


def launcher(program: str, option: str = "") -> bytes:
    """Return an executable that runs `program`, with one more argument before its own.

    That is `option`, or else the name that the executable was called by.
    """
    assert len(option) < _ROOM_FOR_OPTION
    texts = option.ljust(_ROOM_FOR_OPTION, "\0") + program + "\0"
    return static_program(MACHINES["x86_64"], machine_code(_ASSEMBLY) + texts.encode())
