/* Touches the parts of a compiler in which two builds of it are most likely to disagree. */
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct packet { unsigned kind : 3, length : 13; uint64_t sum; double weight; char name[19]; };

_Thread_local int calls;
static const long double table[] = {1.0L / 3, 2.718281828459045235L, 1e-310L};

int stack_frame(const char *text, int size) {
    char fixed[64], variable[size];
    strncpy(fixed, text, sizeof fixed - 1);
    snprintf(variable, size, "%.9s %s %d", fixed, __VERSION__, ++calls);
    return puts(variable);
}

int large_frame(int (*fill)(char *)) {
    char buffer[70000];
    return fill(buffer) + buffer[69999];
}

void vectors(float *restrict out, const float *a, const int16_t *b, int count) {
    for (int i = 0; i < count; i++) out[i] = a[i] * b[i] + sinf(0.5f) / 7;
}

uint64_t arithmetic(struct packet *packet, uint64_t divisor, ...) {
    va_list more;
    va_start(more, divisor);
    packet->weight = va_arg(more, double) * table[packet->kind % 3];
    va_end(more);
    switch (packet->kind) {
    case 0: return packet->sum / divisor;
    case 1: return packet->sum % 1000003;
    case 2: return __builtin_popcountll(packet->sum) << packet->length;
    case 3: return __sync_add_and_fetch(&calls, 1);
    case 4: return (uint64_t)pow(packet->weight, 1.5);
    default: return __builtin_bswap64(packet->sum * 0x9e3779b97f4a7c15u);
    }
}

/* Older linkers order symbols by a hash that, for names as long as those of C++ and Rust,
   overflows on a 32-bit machine and not on a 64-bit one. */
#define TIMES_8(text) text text text text text text text text
#define LONG_NAME(n) int name_##n __asm__(TIMES_8(TIMES_8("a_long_name")) #n) = n;
LONG_NAME(1) LONG_NAME(2) LONG_NAME(3) LONG_NAME(4) LONG_NAME(5) LONG_NAME(6)
