/* The levels of x86-64. The instructions are in assembly, because compilers otherwise copy or spill the sums. */

#if defined(EMULATED)
#define TARGET_OF(features)
#define HAS(feature) 1
#define IS_CPU(name) 1
#define SIMDE(name, bits, ...) ((Ints)simde_mm##bits##_##name(__VA_ARGS__))
#define ADD_PAIRS(bits, sum, x, w) sum += SIMDE(madd_epi16, bits, (simde__m##bits##i)x, (simde__m##bits##i)w)
#define DOT(name, bits, sum, x, w) \
    sum = SIMDE(name##_epi32, bits, (simde__m##bits##i)sum, (simde__m##bits##i)x, (simde__m##bits##i)w)
#else
#define TARGET_OF(features) __attribute__((target(features)))
#define HAS(feature) __builtin_cpu_supports(feature)
#define IS_CPU(name) __builtin_cpu_is(name)
#define ADD_PAIRS(bits, sum, x, w)                                                                       \
    do {                                                                                                 \
        Ints products;                                                                                   \
        __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(x), "v"(w)); \
    } while (0)
#define ENCODING_256 "%{vex%} "
#define ENCODING_512 ""
#define DOT(name, bits, sum, x, w) __asm__(ENCODING_##bits "vp" #name " %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w))
#endif

/* vpmaddubsw wants one side unsigned, and saturates. With the signs moved to the weights, 2 * 127 * 127 just fits. */
#define ADD_SIGNED_BYTES(sum, x, w)                                                                            \
    do {                                                                                                       \
        Ints sizes, products;                                                                                  \
        __asm__("vpabsb %1, %0" : "=x"(sizes) : "x"(x));                                                       \
        __asm__("vmovdqu %4, %1; vpsignb %2, %1, %1; vpmaddubsw %1, %3, %1; vpmaddwd %5, %1, %1; vpaddd %1, %0, %0" \
                : "+x"(sum), "=&x"(products)                                                                   \
                : "x"(x), "x"(sizes), "m"(w), "x"((Ints){0} + 0x10001));                                       \
    } while (0)

#define LEVEL avx2
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define VECTORS 2
#define ADD_16(sum, x, w) ADD_PAIRS(256, sum, x, w)
#define ADD_8 ADD_SIGNED_BYTES
#include "level.h"

/* AMD's family 17h, which is Zen 1 and Zen 2, multiplies integers in only one unit and adds them in three. */
#define LEVEL avx2_paired
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define VECTORS 4
#define ADD_16(sum, x, w) ADD_PAIRS(256, sum, x, w)
#define PAIRED
#define PAIRED_COLUMNS 32
#define PAIRED_ROWS 2
#include "level.h"

#if __GNUC__ >= 11 || __clang_major__ >= 19
#define HAS_AVX_VNNI_LEVEL
#define LEVEL avx_vnni
#define TARGET TARGET_OF("avx2,fma,avxvnni")
#define LANES 8
#define VECTORS 2
#define ADD_16(sum, x, w) DOT(dpwssd, 256, sum, x, w)
#define ADD_8(sum, x, w) DOT(dpbusd, 256, sum, x, w)
#include "level.h"
#endif

#define LEVEL avx512
#define TARGET TARGET_OF("avx2,fma,avx512f,avx512bw")
#define LANES 16
#define VECTORS 4
#define ADD_16(sum, x, w) ADD_PAIRS(512, sum, x, w)
#include "level.h"

#define LEVEL avx512_vnni
#define TARGET TARGET_OF("avx2,fma,avx512f,avx512bw,avx512vnni")
#define LANES 16
#define VECTORS 4
#define ADD_16(sum, x, w) DOT(dpwssd, 512, sum, x, w)
#define ADD_8(sum, x, w) DOT(dpbusd, 512, sum, x, w)
#include "level.h"

/* AMD's cores add in two units while they multiply in two others. Intel's do both in the same two. */
#define LEVEL avx512_paired
#define TARGET TARGET_OF("avx2,fma,avx512f,avx512bw,avx512vnni")
#define LANES 16
#define VECTORS 3
#define ADD_16(sum, x, w) DOT(dpwssd, 512, sum, x, w)
#define PAIRED
#define PAIRED_COLUMNS 32
#define PAIRED_ROWS 6
#include "level.h"

/* Return a level, or NULL if this build or this processor lacks it. */
const Level *find_level(const char *name) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return NULL;
    if (!strcmp(name, "AVX2")) return &level_avx2;
    if (!strcmp(name, "AVX2 on Zen 1 and 2") && IS_CPU("amdfam17h")) return &level_avx2_paired;
#if defined(HAS_AVX_VNNI_LEVEL)
    if (!strcmp(name, "AVX-VNNI") && HAS("avxvnni")) return &level_avx_vnni;
#endif
    if (!strcmp(name, "AVX-512") && HAS("avx512bw")) return &level_avx512;
    if (!strcmp(name, "AVX-512 VNNI") && HAS("avx512bw") && HAS("avx512vnni")) return &level_avx512_vnni;
    if (!strcmp(name, "AVX-512 VNNI on AMD") && HAS("avx512bw") && HAS("avx512vnni") && IS_CPU("amd")) return &level_avx512_paired;
    return NULL;
}
