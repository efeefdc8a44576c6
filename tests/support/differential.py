"""Generates commands and Python programs, and runs each at host speed and under QEMU alone."""

import hashlib
import math
import os
import random
import re
import shlex
import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from builder.sandbox.protocol import Command
from builder.sandbox.session import open_sandbox
from builder.targets.host_speed.shims.compared import COMPILING, kinds
from tests.support.sandboxes import AMPLE

DATA = Path(__file__).parent.parent / "data/differential"
SOURCES = {"a.c": "gcc", "b.cc": "g++", "c.S": "gcc", "d.f90": "gfortran", "e.F90": "gfortran"}
# These send a command to QEMU, or make one half of a link come from there.
UNCOMPARED = [
    *("--sysroot=/", "-nostdinc++", "-finput-charset=ISO-8859-1", "-fverbose-asm", "-save-temps"),
    *("-fstack-usage", "-fexec-charset=IBM1047", "-march=native", "-x c", "@flags", "-B/usr/bin"),
]
LINK_VARIABLES = ["", "", "", "LD_RUN_PATH=lib ", "LD_LIBRARY_PATH=lib "]
# GCC otherwise names LTO's sections at random, and its temporary files always.
REPEATABLE = "-frandom-seed=1"
TEMPORARY = re.compile(r"/tmp/cc\w{6}")


@dataclass(frozen=True)
class Case:
    script: str
    files: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    status: int
    output: tuple
    files: dict


def digest_of(path):
    text = TEMPORARY.sub("TEMPORARY", path.read_bytes().decode("latin-1"))
    return hashlib.sha256(text.encode()).hexdigest()


class Side:
    """One sandbox, in which each case gets a fresh /build/case."""

    def __init__(self, sandbox, spec, folder):
        self._sandbox, self._folder = sandbox, folder / "case"
        self._shm = next(m.source for m in spec.mounts if m.destination == "/dev/shm")
        self.emulated_tools, self.lines = [], []

    def run(self, case):
        """Return what the case printed and wrote, or None if the twin asked for QEMU."""
        shutil.rmtree(self._folder, ignore_errors=True)
        shutil.copytree(DATA, self._folder)
        for name, text in case.files.items():
            (self._folder / name).write_text(text)
        for path in self._shm.iterdir():
            path.unlink()
        (trace := self._shm / ".emulated-tools").touch()
        self.lines = lines = []
        status = self._sandbox.run(Command(["sh", "-c", case.script], "/build/case"), lines.extend)
        self.emulated_tools = trace.read_text().splitlines()
        if os.path.islink(self._shm / ".emulate"):
            return None
        files = {
            str(path.relative_to(self._folder)): digest_of(path)
            for path in sorted(self._folder.rglob("*"))
            if path.is_file()
        }
        return Outcome(status, tuple(TEMPORARY.sub("TEMPORARY", line) for line in lines), files)


@contextmanager
def open_side(roots, system, *, host_speed):
    with ExitStack() as stack:
        folder, own = (stack.enter_context(roots.cache.scratch("side")) for _ in range(2))
        mounts = list(system.speed.mounts) if host_speed else []
        if host_speed and system.twin:
            mounts += system.twin.mounts_emulating([], own)
        spec = stack.enter_context(roots.view(system.root, folder, mounts))
        limits = replace(AMPLE, seconds=math.inf)
        yield Side(stack.enter_context(open_sandbox(roots.engine, spec, limits)), spec, folder)


class BothWays:
    def __init__(self, fast, emulated):
        self.fast, self.emulated = fast, emulated

    def differences(self, case):
        """List what differs. A twin that asks for QEMU has given no answer, so none is wrong."""
        if (ours := self.fast.run(case)) is None:
            return []
        theirs = self.emulated.run(case)
        found = [f"status {ours.status}, not {theirs.status}"] * (ours.status != theirs.status)
        if ours.output != theirs.output:
            lines = [f"fast: {line}" for line in ours.output if line not in theirs.output]
            lines += [f"QEMU: {line}" for line in theirs.output if line not in ours.output]
            found += lines[:12] or ["the order of the output"]
        return found + sorted({name for name, _ in ours.files.items() ^ theirs.files.items()})


@contextmanager
def both_ways(roots, system):
    with (
        open_side(roots, system, host_speed=True) as fast,
        open_side(roots, system, host_speed=False) as emulated,
    ):
        yield BothWays(fast, emulated)


def examples(*groups):
    """List the table's examples, as a shell reads them."""
    return [shlex.join(each.split()) for kind in kinds(groups) for each in kind.examples]


def for_linker(flag):
    return " ".join(f"-Xlinker {word}" for word in flag.split())


class Generator:
    def __init__(self, seed, machine_flags, *, fortran):
        self._random = random.Random(seed)
        self._sources = [name for name in SOURCES if fortran or SOURCES[name] != "gfortran"]
        self._flags = [*examples(*COMPILING, "stack_protection"), *machine_flags]

    def every_example(self):
        """Yield one case for each example in the table."""
        fortran = set(examples("fortran"))
        for flag in [*self._flags, *examples("lto", "driver")]:
            sources = ["d.f90"] if flag in fortran else ["a.c", "b.cc"]
            commands = [f"{SOURCES[s]} {REPEATABLE} -O2 -g {flag} -c {s}" for s in sources]
            if set(sources) <= set(self._sources):
                yield Case("; ".join(commands))
        for flag in examples("assembler"):
            yield Case(f"gcc -E c.S >c.s; as {flag} c.s")
        for flag in examples("linker"):
            yield Case(f"gcc -fPIC -c one.c; gcc -shared one.o {for_linker(flag)}")

    def case(self):
        makers = [self._compile, self._link, self._assemble, self._python]
        return self._random.choices(makers, [3, 4, 1, 2])[0]()

    def _some(self, items, most):
        return self._random.sample(items, self._random.randint(0, most))

    def _command(self, source, *more):
        flags = [self._random.choice(["-O0", "-O2 -g", "-O3"]), *more]
        # Most cases should get as far as an object file.
        flags += (f for f in self._some(self._flags, 4) if not re.match("-[EM]|-fsyntax", f))
        flags += self._some(UNCOMPARED, self._random.random() < 0.4)
        return f"{SOURCES[source]} {REPEATABLE} {' '.join(flags)} {source}"

    def _compile(self):
        stage = self._random.choice(["-c", "-c", "-c -pipe", "-S", "-E -o out", "-c -MD"])
        return Case(self._command(self._random.choice(self._sources), stage))

    def _link(self):
        """Compile with and without LTO, archive some of it, link, and run what was linked."""
        choice = self._random.choice
        lto = ["", "-flto", "-flto", "-flto -ffat-lto-objects"]
        sources = ["a.c", *self._some(self._sources[1:], 2)]
        lines = [self._command(source, "-c -fPIC", choice(lto)) for source in sources]
        objects = [f"{source[0]}.o" for source in sources]
        if choice([True, False]):
            lines.append(f"{choice(['ar', 'gcc-ar'])} rcsD libx.a {objects.pop(0)}")
            objects.append("-Wl,-u,report -L. -lx")
        flags = [choice(lto), *map(for_linker, self._some(examples("linker"), 2))]
        flags += ["-lgfortran"] * any(SOURCES[source] == "gfortran" for source in sources)
        link = f"g++ {REPEATABLE} -O2 -shared {' '.join(objects + flags)} -o liba.so"
        lines += ["sh indirect.sh", choice(LINK_VARIABLES) + link]
        lines.append(f"{choice(LINK_VARIABLES)}gcc main.c -L. -la -Llib -louter -o main")
        return Case("\n".join([*lines, "LD_LIBRARY_PATH=.:lib ./main"]))

    def _expression(self, leaves, operators, depth):
        if not depth or self._random.random() < 0.2:
            return self._random.choice(leaves)
        parts = (self._expression(leaves, operators, depth - 1) for _ in range(2))
        return self._random.choice(operators).format(*parts)

    def _assemble(self):
        numbers = ["1", "-1", "7", "31", "33", "0xff", "0x80000000", "0xffffffff", "0x123456789"]
        signs = ["+", "-", "*", "/", "%", ">>", "<<", "&", "|", "^", "<", "=="]
        operators = [*(f"({{}} {sign} {{}})" for sign in signs), "~{}"]
        directives = [".long", ".quad", ".short", ".uleb128", ".sleb128"]
        lines = (
            f"{self._random.choice(directives)} {self._expression(numbers, operators, 2)}\n"
            for _ in range(8)
        )
        return Case("as -Z x.s -o z.o; as x.s", {"x.s": ".data\n" + "".join(lines)})

    def _python(self):
        numbers = ["x", "-x", "3", "0.1", "1e308", "5e-324", "2**31", "2**63", "-7", "len('abc')"]
        operators = [
            *(f"({{}} {o} {{}})" for o in ["+", "-", "*", "/", "//", "%", "<"]),
            *("round({}, 3)", "hash({})", "int({})", "math.fsum([{}, {}])", "math.sqrt(abs({}))"),
            *(
                "math.fmod({}, {})",
                "math.frexp({})[0]",
                "float(f'{{{}:.17g}}')",
                "sum([{}, {}, x])",
            ),
            *("abs(complex({}, 1) * complex(2, x)).__floor__()", "sys.getsizeof({})"),
            *("struct.unpack('f', struct.pack('f', {}))[0]", "array.array('l', [int({})])[0]"),
        ]
        questions = [self._expression(numbers, operators, 3) for _ in range(25)]
        questions += self._some((DATA / "questions.txt").read_text().splitlines(), 3)
        flags = self._random.choice(["", "-I", "-S", "-O", "-X utf8"])
        script = f"python3 -B {flags} ask.py {self._random.uniform(-9, 9)} asked"
        return Case(script, {"asked": "\n".join(questions)})


def machine_flags(side):
    """List the -m switches that the root's own GCC knows."""
    output = side.run(Case("gcc --help=target")).output
    return re.findall(r"^  (-m[\w-]+) ", "\n".join(output), re.MULTILINE)
