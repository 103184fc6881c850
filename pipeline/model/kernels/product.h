/* Multiplying rows of words by panels, and turning the sums into floats while they are in the cache. */

/* Compute TILE_ROWS by `vectors` registers of sums. `w` is the first of their columns in a panel. */
TARGET INLINE void OWN(multiply_tile)(
    const int32_t *x, const int32_t *w, int64_t words, int bits, int vectors, int32_t *out, int64_t stride
) {
    Ints sums[TILE_ROWS][VECTORS];
    UNROLLED for (int r = 0; r < TILE_ROWS; r++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (Ints){0};
    _Pragma("GCC unroll 2") for (int64_t k = 0; k < words; k++, x++, w += PANEL) {
#define WEIGHTS(v) *(const Ints *)(w + LANES * (v) * (LANES == PANEL ? words : 1))
        UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
            const Ints word = (Ints){0} + x[r * words];
            UNROLLED for (int v = 0; v < vectors; v++) {
#if defined(ADD_16)
                if (bits == 16) ADD_16(sums[r][v], word, WEIGHTS(v));
#endif
#if defined(ADD_8)
                if (bits == 8) ADD_8(sums[r][v], word, WEIGHTS(v));
#endif
            }
        }
    }
    UNROLLED for (int r = 0; r < TILE_ROWS; r++)
        UNROLLED for (int v = 0; v < vectors; v++) *(Ints *)(out + r * stride + v * LANES) = sums[r][v];
}

/* x times the normal distribution function, by Abramowitz and Stegun's formula 7.1.28 for erf (error under 3e-7). */
TARGET INLINE float OWN(gelu)(float x) {
    float z = fabsf(x) * 0.70710678f;
    z = z > 6 ? 6 : z; /* erf is 1 by then, and further out the powers would be slow subnormal numbers */
    float p = 0.0000430638f * z + 0.0002765672f;
    p = ((((p * z + 0.0001520143f) * z + 0.0092705272f) * z + 0.0422820123f) * z + 0.0705230784f) * z + 1;
    p = 1 / p;
    p *= p, p *= p, p *= p, p *= p;
    return 0.5f * x + 0.5f * fabsf(x) * (1 - p);
}

/* GPT-2's GELU, with its tanh written as a logistic function. */
TARGET INLINE float OWN(gelu_tanh)(float x) {
    const float t = -2.3022082f * (x + 0.044715f * x * x * x);
    return x / (1 + power_of_two(t > 100 ? 100 : t));
}

/* Turn some sums of one row into floats, and apply the bias, the activation and the residual. */
TARGET INLINE void OWN(store)(const Product *p, const int32_t *sums, int64_t row, int64_t column, int64_t width) {
    const float *restrict w_scale = p->w_scale + column, *restrict bias = p->bias + column;
    const int32_t *restrict excess = p->excess + column;
    const int64_t at = row * p->columns + column;
    const float x_scale = p->x_scale[row];
    float *restrict y = p->y + at;
#define STORE(activation) \
    _Pragma("omp simd") for (int64_t c = 0; c < width; c++) \
        y[c] = activation((sums[c] - excess[c]) * (x_scale * w_scale[c]) + bias[c])
    if (p->activation == GELU) {
        STORE(OWN(gelu));
    } else if (p->activation == GELU_TANH) {
        STORE(OWN(gelu_tanh));
    } else {
        STORE();
    }
    if (p->residual) {
#pragma omp simd
        for (int64_t c = 0; c < width; c++) y[c] += p->residual[at + c];
    }
}

/* These are functions of their own, so that nothing else competes for the registers. */
TARGET __attribute__((noinline)) static void OWN(tile_16)(const int32_t *x, const int32_t *w, int64_t words, int32_t *out) {
    OWN(multiply_tile)(x, w, words, 16, VECTORS, out, TASK_COLUMNS);
}

TARGET __attribute__((noinline)) static void OWN(tile_8)(const int32_t *x, const int32_t *w, int64_t words, int32_t *out) {
    OWN(multiply_tile)(x, w, words, 8, VECTORS, out, TASK_COLUMNS);
}

/* Compute TASK_ROWS by TASK_COLUMNS outputs. */
TARGET static void OWN(multiply_task)(const void *job, int64_t number, void *scratch) {
    const Product *p = job;
    const int64_t across = DIVIDE_UP(p->columns, TASK_COLUMNS);
    const int64_t top = number / across * TASK_ROWS, bottom = MIN(top + TASK_ROWS, p->rows);
    const int64_t left = number % across * TASK_COLUMNS, width = MIN(TASK_COLUMNS, p->columns - left);
    int32_t tiles[TILE_ROWS * TASK_COLUMNS] __attribute__((aligned(64)));
    for (int64_t row = top; row < bottom; row += TILE_ROWS) {
        for (int64_t c = 0; c < width && !p->sums; c += LANES * VECTORS) {
            const int32_t *x = p->x + row * p->words, *w = p->w + (left + c) * p->words;
            (p->bits == 8 ? OWN(tile_8) : OWN(tile_16))(x, w, p->words, tiles + c);
        }
        for (int64_t r = 0; r < MIN(TILE_ROWS, bottom - row); r++) {
            const int32_t *sums = p->sums ? p->sums + (row + r) * p->columns + left : tiles + r * TASK_COLUMNS;
            if (width == TASK_COLUMNS) OWN(store)(p, sums, row + r, left, TASK_COLUMNS);
            else OWN(store)(p, sums, row + r, left, width);
        }
    }
}
