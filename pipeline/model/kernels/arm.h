/* The level of 64-bit Arm. It has a dot product for 8 bits, and none that would make 16 faster than floats. */

#if defined(__linux__)
#include <sys/auxv.h>
#define HAS_DOT_PRODUCT (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
#elif defined(__APPLE__)
#define HAS_DOT_PRODUCT 1
#else
#define HAS_DOT_PRODUCT 0
#endif

#define LEVEL arm_dot
#if defined(__clang__)
#define TARGET __attribute__((target("dotprod")))
#else
/* This adds to the build's own instructions. Naming an architecture would conflict with a -mcpu or -march in CFLAGS. */
#define TARGET __attribute__((target("+dotprod")))
#endif
#define LANES 4
#define VECTORS 4
#define ADD_8(sum, x, w) __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(w))
#include "level.h"

/* Return a level, or NULL if this processor lacks it. */
const Level *find_level(const char *name) {
    return !strcmp(name, "Arm dot product") && HAS_DOT_PRODUCT ? &level_arm_dot : NULL;
}
