/* Matrix multiplication in 16-bit integers, for x86-64 with AVX2 or later. int16.py loads and calls it.
 *
 * Each row of the input and of the weights is scaled to a length under sqrt(2^31). By the Cauchy-Schwarz inequality
 * no sum of products, whole or partial, can then overflow 32 bits.
 *
 * Weights are packed in panels of 16 outputs, [outputs / 16][inputs / 2][16][2], with the outputs padded to a multiple
 * of 64 and the inputs to a multiple of 2. Threads come from OpenMP, so they are torch's own.
 */
#include <float.h>
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define AVX2 __attribute__((target("avx2,fma")))
#define AVX512 __attribute__((target("avx2,fma,avx512f,avx512bw")))
#define VNNI __attribute__((target("avx2,fma,avx512f,avx512bw,avx512vnni")))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

enum { TILE_ROWS = 6, PANEL = 16, TASK_COLUMNS = 64, TASK_ROWS = 192 };

typedef struct {
    const int16_t *x, *w;               /* [rows padded to TILE_ROWS][2 * pairs], and the panels */
    const float *x_scale, *w_scale;     /* what one step of each row is worth */
    const float *bias, *residual;       /* [columns], and [rows][columns] or NULL */
    float *y;                           /* [rows][columns] */
    int64_t rows, columns, pairs, gelu;
} Product;

/* The best instructions here: 0 none that pay, 1 AVX2, 2 AVX-512, 3 AVX-512 with VNNI. */
int best_level(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    if (!__builtin_cpu_supports("avx512bw")) return 1;
    return __builtin_cpu_supports("avx512vnni") ? 3 : 2;
}

/* Round one row to integers, and return the worth of a step. That is NaN if the row holds NaN or infinity. */
AVX2 static float quantize_row(const float *x, int64_t width, int16_t *q) {
    int32_t top = 0; /* as integers, magnitudes keep their order, and NaN is the largest */
#pragma omp simd reduction(max : top)
    for (int64_t i = 0; i < width; i++) {
        int32_t bits;
        memcpy(&bits, x + i, sizeof bits);
        bits &= INT32_MAX;
        top = bits > top ? bits : top;
    }
    float largest, squares = 0;
    memcpy(&largest, &top, sizeof largest);
    if (!(largest >= FLT_MIN && largest <= FLT_MAX)) {
        memset(q, 0, width * sizeof *q);
        return largest < FLT_MIN ? 0 : NAN;
    }
    const float unit = 1 / largest; /* in these units no square overflows */
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < width; i++) squares += (x[i] * unit) * (x[i] * unit);
    /* Rounding lengthens a row by at most half the root of its width. 46,300 leaves room for the error of `squares`. */
    const float steps = fminf(32766, (46300 - 0.5f * sqrtf(width)) / sqrtf(squares));
#pragma omp simd
    for (int64_t i = 0; i < width; i++) {
        float value = x[i] * unit * steps;
        q[i] = (int16_t)(int32_t)(value + copysignf(0.5f, value));
    }
    return largest / steps;
}

/* Quantize [rows][width] into [rows][2 * pairs]. */
void quantize(const float *x, int64_t rows, int64_t width, int16_t *q, float *scale, int64_t threads) {
    const int64_t padded = width + width % 2;
#pragma omp parallel for schedule(dynamic, 32) num_threads(threads)
    for (int64_t row = 0; row < rows; row++) {
        q[row * padded + padded - 1] = 0;
        scale[row] = quantize_row(x + row * width, width, q + row * padded);
    }
}

/* x times the normal distribution function, by Abramowitz and Stegun's formula 7.1.28 for erf (error under 3e-7). */
INLINE float gelu(float x) {
    float z = fabsf(x) * 0.70710678f;
    z = z > 6 ? 6 : z; /* erf is 1 by then, and further out the powers would be slow subnormal numbers */
    float p = 0.0000430638f * z + 0.0002765672f;
    p = ((((p * z + 0.0001520143f) * z + 0.0092705272f) * z + 0.0422820123f) * z + 0.0705230784f) * z + 1;
    p = 1 / p;
    p *= p, p *= p, p *= p, p *= p;
    return 0.5f * x + 0.5f * fabsf(x) * (1 - p);
}

/* Turn a tile's sums into floats, and apply the bias, the activation and the residual while they are in the cache. */
INLINE void store(const Product *p, const int32_t *sums, int64_t stride, int64_t row, int64_t column, int64_t width) {
    const float *restrict w_scale = p->w_scale + column, *restrict bias = p->bias + column;
    for (int64_t r = 0; r < MIN(TILE_ROWS, p->rows - row); r++, sums += stride) {
        const int64_t at = (row + r) * p->columns + column;
        const float x_scale = p->x_scale[row + r];
        float *restrict y = p->y + at;
        if (p->gelu) {
#pragma omp simd
            for (int64_t c = 0; c < width; c++) y[c] = gelu(sums[c] * (x_scale * w_scale[c]) + bias[c]);
        } else {
#pragma omp simd
            for (int64_t c = 0; c < width; c++) y[c] = sums[c] * (x_scale * w_scale[c]) + bias[c];
        }
        if (p->residual) {
#pragma omp simd
            for (int64_t c = 0; c < width; c++) y[c] += p->residual[at + c];
        }
    }
}

/* Define a function that computes TASK_ROWS by TASK_COLUMNS outputs, in tiles of TILE_ROWS by VECTORS registers. */
#define DEFINE_TASK(name, TARGET, Vector, LANES, VECTORS, broadcast, multiply_add)                                    \
    TARGET static void name(const Product *p, int64_t top, int64_t left) {                                            \
        const int64_t pairs = p->pairs, wide = LANES * VECTORS;                                                       \
        for (int64_t column = left; column < MIN(left + TASK_COLUMNS, p->columns); column += wide)                    \
            for (int64_t row = top; row < MIN(top + TASK_ROWS, p->rows); row += TILE_ROWS) {                          \
                const int16_t *x = p->x + 2 * row * pairs, *w = p->w + 2 * column * pairs;                            \
                Vector sums[TILE_ROWS][VECTORS], weights[VECTORS];                                                    \
                _Pragma("GCC unroll 24") for (int i = 0; i < TILE_ROWS * VECTORS; i++)                                \
                    sums[i / VECTORS][i % VECTORS] = broadcast(0);                                                    \
                for (int64_t k = 0; k < pairs; k++, x += 2, w += 2 * PANEL) {                                         \
                    _Pragma("GCC unroll 4") for (int v = 0; v < VECTORS; v++)                                         \
                        weights[v] = *(const Vector *)(w + 2 * LANES * v * (LANES == PANEL ? pairs : 1));             \
                    _Pragma("GCC unroll 6") for (int r = 0; r < TILE_ROWS; r++) {                                     \
                        int32_t pair;                                                                                 \
                        memcpy(&pair, x + 2 * r * pairs, sizeof pair);                                                \
                        const Vector both = broadcast(pair);                                                          \
                        _Pragma("GCC unroll 4") for (int v = 0; v < VECTORS; v++)                                     \
                            multiply_add(sums[r][v], both, weights[v]);                                               \
                    }                                                                                                 \
                }                                                                                                     \
                int32_t tile[TILE_ROWS * LANES * VECTORS] __attribute__((aligned(64)));                               \
                _Pragma("GCC unroll 24") for (int i = 0; i < TILE_ROWS * VECTORS; i++)                                \
                    ((Vector *)tile)[i] = sums[i / VECTORS][i % VECTORS];                                             \
                if (column + wide <= p->columns) store(p, tile, wide, row, column, wide);                             \
                else store(p, tile, wide, row, column, p->columns - column);                                          \
            }                                                                                                         \
    }

/* In assembly, because compilers otherwise copy or spill the sums, which fill most of the registers. */
#define MADD(sum, a, b)                                                                                               \
    do {                                                                                                              \
        __typeof__(sum) products;                                                                                     \
        __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));              \
    } while (0)
#define DOT(sum, a, b) __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))

DEFINE_TASK(task_avx2, AVX2, __m256i, 8, 2, _mm256_set1_epi32, MADD)
DEFINE_TASK(task_avx512, AVX512, __m512i, 16, 4, _mm512_set1_epi32, MADD)
DEFINE_TASK(task_vnni, VNNI, __m512i, 16, 4, _mm512_set1_epi32, DOT)

/* Tasks are handed out one by one, so that a thread that shares its core holds no other up. */
void multiply(const Product *p, int64_t level, int64_t threads) {
    void (*task)(const Product *, int64_t, int64_t) = level == 3 ? task_vnni : level == 2 ? task_avx512 : task_avx2;
    const int64_t across = (p->columns + TASK_COLUMNS - 1) / TASK_COLUMNS, down = (p->rows + TASK_ROWS - 1) / TASK_ROWS;
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t i = 0; i < across * down; i++) task(p, i / across * TASK_ROWS, i % across * TASK_COLUMNS);
}
