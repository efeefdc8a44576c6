#include <limits.h>
#include <stdint.h>
#include <stdio.h>

const double reals[] = {2.5, 3.14159, 1e10, 1e-310, 1.0 / 3};
const char text[] = "caf\xc3\xa9 " __VERSION__ " " __FILE__;
struct bits { unsigned low : 5; int64_t high : 41; char last; } packed = {3, -77, -1};

static uint64_t mix(uint64_t state, const float *values, int count) {
    int i;
    for (i = 0; i < count; i++) state = (state ^ (int64_t)(values[i] * 1.5f)) * 0x100000001b3u / 7;
    return state;
}

void report(int n) {
    float values[40];
    int i;
    for (i = 0; i < 40; i++) values[i] = i * 0.25f + n;
    printf("%g %g %.17g %Lg\n", 2.5 * n, reals[n], reals[4], 1.1L * n);
    printf("%llu %d %ld\n", (unsigned long long)mix(n, values, 40), packed.last, LONG_MAX);
}
