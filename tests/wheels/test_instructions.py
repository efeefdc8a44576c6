"""The decoder of ARM code, against Debian's assembler and QEMU's ARM1176."""

import io
import random
import signal
import struct
import subprocess

import pytest

from builder.events import ignore
from builder.machines import MACHINES
from builder.pipeline.context import open_context
from builder.sandbox.emulation import static_qemu
from builder.sandbox.session import check_tool
from builder.sandbox.trial_program import static_program
from builder.settings import Settings
from builder.targets.definition import load_target
from builder.wheels import instructions
from builder.wheels.elf import read_arm_objects, read_elf

INSTRUCTIONS = """
    movw r0, #1; movtne r0, #1; bfc r0, #1, #2; bfi r0, r1, #1, #2; sbfx r0, r1, #1, #2
    ubfx r0, r1, #1, #2; rbit r0, r1; mls r0, r1, r2, r3; sdiv r0, r1, r2; udiv r0, r1, r2
    dmb ish; dsb; isb; pli [sp]; lda r0, [sp]; ldaex r0, [sp]; crc32b r0, r1, r2
    vrintz.f64 d0, d1; vmaxnm.f32 s0, s1, s2; vadd.i32 q0, q1, q2; vld1.8 {d0}, [sp]
    vdup.32 d0, r0; vmov.8 d0[1], r0; vmov.16 d0[1], r0; vmov.f32 s0, #1.0; vmov.f64 d0, #2.5
    vcvt.s32.f32 s0, s0, #3; vcvtb.f32.f16 s0, s1; vldr d16, [sp]; vpush {d16}; vldm sp, {d17-d18}
    vmov d16, r0, r1; vadd.f64 d16, d0, d1; vmul.f64 d0, d16, d1; vsub.f64 d0, d1, d16
    vdiv.f64 d16, d0, d1; vneg.f64 d16, d0; vcvt.f64.s32 d16, s0; vcvt.f64.f32 d16, s0
    vfma.f32 s0, s1, s2; vfnms.f64 d0, d1, d2
    mov r0, #1; cmp r0, #1; msr APSR_nzcvq, #0; nop; rev r0, r1; revsh r0, r1; uxtb r0, r1
    sxtah r0, r1, r2; usat r0, #8, r1; usad8 r0, r1, r2; smmul r0, r1, r2; umaal r0, r1, r2, r3
    mla r0, r1, r2, r3; qadd r0, r1, r2; clz r0, r1; ldrex r0, [sp]; ldrexb r0, [sp]; clrex
    pld [sp]; ldrd r0, r1, [sp]; mcr p15, 0, r0, c7, c10, 5; vldr d15, [sp]; vldr s31, [sp]
    vpush {d8-d15}; vmov d0, r0, r1; vmov r0, r1, d15; vmov s31, r0; vmov.32 d1[1], r0
    vadd.f32 s31, s31, s31; vdiv.f64 d15, d15, d15; vnmls.f64 d0, d1, d2; vsqrt.f64 d0, d1
    vcvt.f32.f64 s31, d15; vcvt.f64.f32 d15, s31; vcvt.s32.f64 s31, d0; vcvt.f64.u32 d0, s31
    vcmp.f64 d0, #0; vcmpe.f32 s1, s3; vmrs APSR_nzcv, fpscr; vmov.f64 d0, d1; vabs.f32 s1, s3
"""
# Constants that read as movw, NEON and sdiv: in a pool, after a call of abort, and in a table.
DATA_AMONG_CODE = r"""
void abort(void);
unsigned pool(int n) { if (n) abort(); return 0xe3001234u * (unsigned)n ^ 0xf2220844u; }
double real(double x) { return x * -1.234e+241; }
long long wide(void) { return 0xe710f011f4200a0fLL; }
static int hidden(int n) {
    switch (n) {
    case 0: return pool(1); case 1: return real(n); case 2: return 7; case 3: return wide();
    case 4: LAST; return 1;
    }
    return 0;
}
int (*table[])(int) = {hidden};
__asm__(".text\n.align 2\nconstants: .word 0xe3001234, 0xf2220844");
"""
NOTHING, A_MOVW = "-DLAST=", """-DLAST='__asm__(".inst 0xe3001234")'"""


@pytest.fixture(scope="module")
def make(warm_cache):
    """Returns a function that runs a script in the ARMv6 root, and gives its file `out`."""
    with open_context(Settings(cache_dir=warm_cache), load_target("bookworm-armv6l")) as ctx:
        system, roots = ctx.preparer.build_root([], ignore), ctx.preparer.roots

        def make(script, source):
            with ctx.cache.scratch("code") as folder:
                (folder / "in").write_text(source)
                with roots.view(system.root, folder, system.speed.mounts) as spec:
                    check_tool(roots.engine, spec, ["sh", "-ec", f"cd /build; {script}"])
                return io.BytesIO((folder / "out").read_bytes())

        yield make


@pytest.mark.skipif(not static_qemu("arm"), reason="no QEMU is installed")
def test_an_instruction_is_found_exactly_if_an_arm1176_refuses_it(make, tmp_path):
    lines = [each.strip() for each in INSTRUCTIONS.strip().replace("\n", ";").split(";")]
    script = "as -march=armv8-a+crc -mfpu=neon-fp-armv8 in; objcopy -O binary -j .text a.out out"
    code = make(script, "\n".join([".syntax unified", *lines, ""])).read()
    machine, program, wrong = MACHINES["armv6l"], tmp_path / "program", []
    for line, (word,) in zip(lines, struct.iter_unpack("4s", code), strict=True):
        program.write_bytes(static_program(machine, word + machine.exit_instructions))
        program.chmod(0o755)
        command = [static_qemu("arm"), "-cpu", machine.oldest_cpu, program]
        status = subprocess.run(command, capture_output=True, cwd=tmp_path).returncode
        if (status == -signal.SIGILL) != bool(instructions.in_marked_code(word, {0: "a"})):
            wrong.append(line)
    assert wrong == []


@pytest.mark.parametrize("strip", ["", "-s"])
@pytest.mark.parametrize(("last", "expected"), [(NOTHING, set()), (A_MOVW, {"ARMv7"})])
def test_data_among_the_code_is_not_taken_for_it(make, strip, last, expected):
    library = make(f"gcc -O2 -fPIC -shared {strip} {last} -x c in -o out", DATA_AMONG_CODE)
    assert read_elf(library, decode=True).beyond_armv6 == expected


@pytest.mark.parametrize("strip", ["", "-s"])
@pytest.mark.parametrize(("mode", "expected"), [("-marm", "ARMv7"), ("-mthumb", "Thumb-2")])
def test_code_that_lto_made_for_a_newer_cpu_is_found(make, strip, mode, expected):
    source = f'__attribute__((target("{mode[2:]}"))) int f(int n) {{ return n * 3 + 0x12345678; }}'
    script = "gcc -O2 -fPIC -flto -mcpu=cortex-a7 -x c -c in -o in.o"
    library = make(f"{script}; gcc -flto -shared {strip} in.o -o out", source)
    assert read_elf(library, decode=True).beyond_armv6 == {expected}


def test_each_member_of_an_archive_is_read(make):
    script = "gcc -O2 -x c -c in -o a.o; gcc -O2 -mcpu=cortex-a7 -x c -c in -o a-longer-name.o"
    archive = make(
        f"{script}; echo >odd; ar rcs out a.o odd a-*.o", "int f(void) { return 0x1234; }"
    )
    assert [each.beyond_armv6 for each in read_arm_objects(archive)] == [set(), {"ARMv7"}]
    chance, content = random.Random(0), archive.getvalue()
    for _ in range(200):
        damaged = bytearray(content[: chance.randrange(len(content) // 2, len(content))])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        assert len(list(read_arm_objects(io.BytesIO(damaged)))) <= 2
