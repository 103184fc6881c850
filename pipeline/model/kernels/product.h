/* Multiplying rows of words by panels, and turning the sums into floats while they are in the cache. */

/* Compute `rows` by `vectors` registers of sums. `w` is the first of their columns in a panel, and word k of row r is
 * x[r * row_step + k * word_step]. */
TARGET INLINE void OWN(multiply_tile)(
    const int32_t *x, int64_t row_step, int64_t word_step, const int32_t *w, int64_t words, int bits,
    int rows, int vectors, int32_t *out, int64_t stride
) {
    Ints sums[8][VECTORS];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (Ints){0};
    _Pragma("GCC unroll 2") for (int64_t k = 0; k < words; k++, x += word_step, w += PANEL) {
#define WEIGHTS(v) *(const Ints *)(w + LANES * (v) * (LANES == PANEL ? words : 1))
        UNROLLED for (int r = 0; r < rows; r++) {
            const Ints word = (Ints){0} + x[r * row_step];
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
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) *(Ints *)(out + r * stride + v * LANES) = sums[r][v];
}

/* x times the normal distribution function, by Abramowitz and Stegun's formula 26.2.19 (error under 1.5e-7). The
 * coefficients are multiplied by the 16th root of 2, which halves the tail as the formula asks. */
TARGET INLINE float OWN(gelu)(float x) {
    const double root = 1.0442737824274138;
    const float z = fabsf(x) < 9 ? fabsf(x) : 9; /* the tail is 0 by then, and further out the powers would overflow */
    float p = (float)(0.0000053830 * root) * z + (float)(0.0000488906 * root);
    p = (p * z + (float)(0.0000380036 * root)) * z + (float)(0.0032776263 * root);
    p = ((p * z + (float)(0.0211410061 * root)) * z + (float)(0.0498673470 * root)) * z + (float)root;
    p *= p, p *= p, p *= p, p *= p;
    return (0 > x ? 0 : x) - z / p;
}

/* GPT-2's GELU, with its tanh written as a logistic function. */
TARGET INLINE float OWN(gelu_tanh)(float x) {
    const float t = -2.3022082f * (x + 0.044715f * x * x * x);
    return x / (1 + power_of_two(t > 100 ? 100 : t));
}

/* Turn the sums of some rows into floats, and apply the bias, the activation and the residual. */
TARGET INLINE void OWN(store)(
    const Product *p, const int32_t *sums, int64_t stride, int64_t top, int64_t rows, int64_t column, int64_t width
) {
    const float *restrict w_scale = p->w_scale + column, *restrict bias = p->bias + column;
    const int32_t *restrict excess = p->excess + column;
    for (int64_t row = top; row < top + rows; row++, sums += stride) {
        const int64_t at = row * p->columns + column;
        const float x_scale = p->x_scale[row];
        float *restrict y = p->y + at;
#define STORE(activation) \
    _Pragma("omp simd") for (int64_t c = 0; c < width; c++) \
        y[c] = activation((int32_t)((uint32_t)sums[c] - excess[c]) * (x_scale * w_scale[c]) + bias[c])
        if (p->activation == GELU) {
            STORE(OWN(gelu));
        } else if (p->activation == GELU_TANH) {
            STORE(OWN(gelu_tanh));
        } else {
            STORE();
        }
        if (p->residual) {
            const float *restrict residual = p->residual + at;
#pragma omp simd
            for (int64_t c = 0; c < width; c++) y[c] += residual[c];
        }
    }
}

/* Ask for the lines that `store` will touch, so that they arrive while the tile is multiplied. */
TARGET INLINE void OWN(prefetch_outputs)(const Product *p, int64_t top, int64_t rows, int64_t column, int64_t width) {
    for (int64_t row = top; row < top + rows; row++)
        for (int64_t c = column; c < column + width; c += 16) {
            __builtin_prefetch(p->y + row * p->columns + c, 1);
            if (p->residual) __builtin_prefetch(p->residual + row * p->columns + c);
        }
}

#if !defined(PAIRED)
/* These are functions of their own, so that nothing else competes for the registers. */
TARGET __attribute__((noinline)) static void OWN(tile_16)(const int32_t *x, const int32_t *w, int64_t words, int32_t *out) {
    OWN(multiply_tile)(x, words, 1, w, words, 16, TILE_ROWS, VECTORS, out, TASK_COLUMNS);
}

TARGET __attribute__((noinline)) static void OWN(tile_8)(const int32_t *x, const int32_t *w, int64_t words, int32_t *out) {
    OWN(multiply_tile)(x, words, 1, w, words, 8, TILE_ROWS, VECTORS, out, TASK_COLUMNS);
}
#endif

/* Compute TASK_ROWS by TASK_COLUMNS outputs. */
TARGET static void OWN(multiply_task)(const void *job, int64_t number, void *scratch) {
    const Product *p = job;
    const int64_t across = DIVIDE_UP(p->columns, TASK_COLUMNS);
    const int64_t top = number / across * TASK_ROWS, bottom = MIN(top + TASK_ROWS, p->rows);
    const int64_t left = number % across * TASK_COLUMNS, width = MIN(TASK_COLUMNS, p->columns - left);
    int32_t tiles[TILE_ROWS * TASK_COLUMNS] __attribute__((aligned(64)));
    for (int64_t row = top; row < bottom; row += TILE_ROWS) {
        const int64_t rows = MIN(TILE_ROWS, bottom - row);
        OWN(prefetch_outputs)(p, row, rows, left, width);
        for (int64_t c = 0; c < width && !p->sums; c += LANES * VECTORS) {
            const int32_t *x = p->x + row * p->words, *w = p->w + (left + c) * p->words;
#if defined(PAIRED)
            for (int r = 0; r < rows; r += PAIRED_ROWS) OWN(paired_rows)(x + r * p->words, w, p->words, tiles + r * TASK_COLUMNS);
            for (int r = 0; r < rows; r++) OWN(add_remainder)(p->remainders + row + r, w, p->words, tiles + r * TASK_COLUMNS);
#else
            (p->bits == 8 ? OWN(tile_8) : OWN(tile_16))(x, w, p->words, tiles + c);
#endif
        }
        const int32_t *sums = p->sums ? p->sums + row * p->columns + left : tiles;
        const int64_t stride = p->sums ? p->columns : TASK_COLUMNS;
        if (width == TASK_COLUMNS) OWN(store)(p, sums, stride, row, rows, left, TASK_COLUMNS);
        else OWN(store)(p, sums, stride, row, rows, left, width);
    }
}
