/* A transformer's products in 8-bit and 16-bit integers, with the steps around them. library.py loads and calls this.
 *
 * A word is 32 bits: two integers of 16 bits, or four of 8. An input is rows of words. Weights lie in panels of 16
 * outputs, [outputs / 16][words][16], with the outputs padded to a multiple of 192, which each level's TASK_COLUMNS divides.
 *
 * level.h holds the code, and is included once for each set of instructions. With EMULATED defined, SIMDe stands in for
 * the x86 instructions, so that every level can be tested on any machine.
 */
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))

enum { TILE_ROWS = 6, PANEL = 16, TASK_ROWS = 192, TASK_HEADS = 4 };
enum { NO_ACTIVATION, GELU, GELU_TANH };
enum { HALF_RANGE = 16383 }; /* the largest weight in 16 bits */

/* What paired.h keeps beside a row of an input. A row is shorter than sqrt(2^31), so at most 7 integers are over 2^14. */
typedef struct {
    int32_t pairs, count;
    int32_t places[7], words[7]; /* each word holds one large integer and a zero */
} Remainder;

/* Rounds rows to integers, after an optional norm. library.py repeats the fields of this and the next two. */
typedef struct {
    const float *x;            /* [rows][width] */
    const float *gain, *shift; /* [width] each, or NULL without a norm */
    const float *mean, *factor; /* [width] each, or NULL: in 8 bits, (x - mean) * factor is what is rounded */
    float *normed;             /* [rows][width], with a norm */
    int32_t *steps;            /* [rows][words], or panels */
    float *scale;              /* [rows]: what one step is worth */
    int32_t *excess;           /* [rows], for panels: what the offset of an input, or pairing, adds to each sum */
    Remainder *remainders;     /* [rows], for an input that will be paired, or NULL */
    double epsilon;
    int64_t rows, width, words, bits;
    int64_t block;   /* how many channels are rotated together, in 8 bits */
    int64_t is_weight; /* in 16 bits, the integers stay within HALF_RANGE */
    int64_t centres; /* the norm subtracts the mean */
    int64_t offset;  /* is added to an input's integers, for instructions that want them unsigned */
} Rounding;

/* y = residual + activation(x W + bias) */
typedef struct {
    const int32_t *x, *w;  /* [rows padded to TILE_ROWS][words], and the panels */
    const int32_t *sums;   /* [rows][columns] in their place, if another library has multiplied them */
    const int32_t *excess; /* [columns] */
    const float *x_scale, *w_scale;
    const float *bias, *residual; /* [columns], and [rows][columns] or NULL */
    float *y;                     /* [rows][columns] */
    int64_t rows, columns, words, bits, activation;
    const Remainder *remainders; /* [rows], on a level that pairs */
} Product;

/* Attention in both directions within each window. */
typedef struct {
    const float *qkv;     /* [tokens][3][heads][size], where size is a multiple of 32 */
    const int64_t *edges; /* [windows + 1] */
    float *y;             /* [tokens][heads][size] */
    int64_t windows, longest, heads, size;
} Attention;

typedef void Task(const void *job, int64_t number, void *scratch);

typedef struct {
    Task *round, *multiply, *attend;
    int64_t task_columns;
} Level;

/* Adding this rounds a float to an integer, which is then its lowest bits. */
static const float ROUNDER = 12582912.0f;

INLINE int32_t bits_of(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE float float_of(int32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* 2 to a power of at most 100, with a relative error under 4e-6. Below -100 it stays at that value. */
INLINE float power_of_two(float t) {
    t = float_of(MIN((uint32_t)bits_of(t), (uint32_t)bits_of(-100)));
    const float rounded = t + ROUNDER;
    const float f = t - (rounded - ROUNDER);
    const float p = (((0.0095700967f * f + 0.0559178599f) * f + 0.2402474496f) * f + 0.6931218148f) * f + 0.9999992614f;
    return float_of(bits_of(p) + ((uint32_t)bits_of(rounded) << 23));
}

#if defined(EMULATED)
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/madd.h>
#endif
#if defined(__x86_64__)
#include "x86.h"
#elif defined(__aarch64__)
#include "arm.h"
#endif

/* GOMP_parallel, from the OpenMP that torch has loaded. So the threads are torch's own, and the build needs no OpenMP. */
typedef void Parallel(void (*work)(void *), void *shared, unsigned threads, unsigned flags);

typedef struct {
    Task *task;
    const void *job;
    int64_t tasks, scratch_bytes, taken;
} Queue;

/* Take tasks one by one, so that a thread that shares its core holds no other up. */
static void work(void *shared) {
    Queue *queue = shared;
    void *scratch;
    if (posix_memalign(&scratch, 64, queue->scratch_bytes + 64)) return;
    for (int64_t number; (number = __atomic_fetch_add(&queue->taken, 1, __ATOMIC_RELAXED)) < queue->tasks;)
        queue->task(queue->job, number, scratch);
    free(scratch);
}

/* Return 0 if no thread had the memory for the tasks. */
static int run(Queue queue, Parallel *parallel, int64_t threads) {
    if (parallel && threads > 1 && queue.tasks > 1) parallel(work, &queue, threads, 0);
    else work(&queue);
    return queue.taken >= queue.tasks;
}

int round_rows(const Level *level, const Rounding *job, Parallel *parallel, int64_t threads) {
    const int64_t scratch_bytes = 5 * job->words * sizeof(float);
    return run((Queue){level->round, job, DIVIDE_UP(job->rows, PANEL), scratch_bytes, 0}, parallel, threads);
}

int multiply(const Level *level, const Product *job, Parallel *parallel, int64_t threads) {
    const int64_t tasks = DIVIDE_UP(job->columns, level->task_columns) * DIVIDE_UP(job->rows, TASK_ROWS);
    return run((Queue){level->multiply, job, tasks, 0, 0}, parallel, threads);
}

int attend(const Level *level, const Attention *job, Parallel *parallel, int64_t threads) {
    const int64_t tasks = job->windows * DIVIDE_UP(job->heads, TASK_HEADS);
    const int64_t scratch_bytes = 4 * (job->longest + 32) * (job->size + 64) + 4 * 32 * job->size;
    return run((Queue){level->attend, job, tasks, scratch_bytes, 0}, parallel, threads);
}
