/* Attention in 16-bit integers. A head's queries, keys and values each have one scale for a whole window.
 *
 * Numbers are taken in groups of two registers. A word pairs each lane of the first with that of the second, so that
 * packing moves nothing between lanes.
 */
#define GROUP (2 * LANES)

TARGET INLINE int32_t OWN(pack_pair)(float low, float high, float steps) {
    return (bits_of(low * steps + ROUNDER) & 0xFFFF) | (uint32_t)bits_of(high * steps + ROUNDER) << 16;
}

TARGET INLINE void OWN(pack_row)(const float *restrict x, int64_t width, float steps, int32_t *restrict words) {
    for (int64_t i = 0; i < width; i += GROUP) {
#pragma omp simd
        for (int j = 0; j < LANES; j++) words[i / 2 + j] = OWN(pack_pair)(x[i + j], x[i + LANES + j], steps);
    }
}

/* Find the largest magnitude in some rows, as `find_largest` does. It is never so small that it cannot divide. */
TARGET INLINE float OWN(find_largest_of_head)(const float *x, int64_t rows, int64_t stride, int64_t size) {
    int32_t tops[GROUP] = {0};
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < size; i += GROUP) {
#pragma omp simd
            for (int j = 0; j < GROUP; j++) tops[j] = MAX(tops[j], bits_of(x[row * stride + i + j]) & INT32_MAX);
        }
    int32_t top = bits_of(1e-15f);
#pragma omp simd reduction(max : top)
    for (int j = 0; j < GROUP; j++) top = MAX(top, tops[j]);
    return float_of(top);
}

/* Multiply TILE_ROWS rows by `columns` columns of panels. */
TARGET __attribute__((noinline)) static void OWN(multiply_rows)(
    const int32_t *x, const int32_t *w, int64_t words, int64_t columns, int32_t *out
) {
    for (int64_t c = 0; c < columns; c += GROUP) OWN(multiply_tile)(x, w + c * words, words, 16, 2, out + c, columns);
}

/* Turn one query's scores into weights. Return what a step of those is worth. `is_real` is all ones for each real key. */
TARGET INLINE float OWN(softmax)(
    const int32_t *restrict scores, const int32_t *restrict is_real, int64_t keys, float unit,
    float *restrict powers, int32_t *restrict weights
) {
    int32_t top = INT32_MIN;
#pragma omp simd reduction(max : top)
    for (int64_t i = 0; i < keys; i++) top = MAX(top, scores[i]);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < keys; i++) {
        powers[i] = float_of(bits_of(power_of_two(((float)scores[i] - (float)top) * unit)) & is_real[i]);
        sum += powers[i];
    }
    /* Even rounded up, the weights add up to under 2^16. So their products with the values fit 32 bits. */
    const float steps = MIN(32700, (65400 - keys / 2) / sum);
    OWN(pack_row)(powers, keys, steps, weights);
    return 1 / (steps * sum);
}

TARGET INLINE void OWN(attend_head)(const Attention *job, int64_t first, int64_t length, int64_t head, int32_t *scratch) {
    const int64_t size = job->size, hidden = job->heads * size, stride = 3 * hidden;
    const int64_t keys = DIVIDE_UP(length, GROUP) * GROUP; /* the last key is repeated to fill a group */
    const float *q = job->qkv + first * stride + head * size, *k = q + hidden, *v = k + hidden;
    float *y = job->y + first * hidden + head * size;
    int32_t *key_panels = scratch, *value_panels = key_panels + keys * size / 2, *is_real = value_panels + keys * size / 2;
    int32_t *scores = is_real + keys, *weights = scores + TILE_ROWS * keys, *queries = weights + TILE_ROWS * keys / 2;
    int32_t *sums = queries + TILE_ROWS * size / 2;
    float *powers = (float *)(sums + TILE_ROWS * size);

    const float most = floorf(sqrtf(2147000000.0f / size)); /* so that no score overflows */
    const float q_steps = most / OWN(find_largest_of_head)(q, length, stride, size);
    const float k_steps = most / OWN(find_largest_of_head)(k, length, stride, size);
    const float v_steps = 32766 / OWN(find_largest_of_head)(v, length, stride, size);
    const float unit = 1.44269504f / sqrtf(size) / q_steps / k_steps;
    const float v_scale = q_steps > 0 && k_steps > 0 && v_steps > 0 ? 1 / v_steps : NAN;

    for (int64_t key = 0; key < keys; key++) {
        is_real[key] = -(key < length);
        if (key < length) OWN(pack_row)(k + key * stride, size, k_steps, queries);
        int32_t *column = key_panels + key / PANEL * PANEL * size / 2 + key % PANEL;
        for (int64_t word = 0; word < size / 2; word += 16)
            UNROLLED for (int j = 0; j < 16; j++) column[(word + j) * PANEL] = queries[word + j];
    }
    for (int64_t word = 0; word < keys / 2; word++) {
        const int64_t key = word / LANES * GROUP + word % LANES;
        const float *low = v + MIN(key, length - 1) * stride, *high = v + MIN(key + LANES, length - 1) * stride;
        for (int64_t c = 0; c < size; c += PANEL) {
            int32_t *restrict words = value_panels + c * keys / 2 + word * PANEL;
#pragma omp simd
            for (int j = 0; j < PANEL; j++) words[j] = OWN(pack_pair)(low[c + j], high[c + j], v_steps);
        }
    }
    for (int64_t top = 0; top < length; top += TILE_ROWS) {
        const int64_t rows = MIN(TILE_ROWS, length - top);
        float scales[TILE_ROWS];
        for (int64_t r = 0; r < rows; r++) OWN(pack_row)(q + (top + r) * stride, size, q_steps, queries + r * size / 2);
        OWN(multiply_rows)(queries, key_panels, size / 2, keys, scores);
        for (int64_t r = 0; r < rows; r++)
            scales[r] = v_scale * OWN(softmax)(scores + r * keys, is_real, keys, unit, powers, weights + r * keys / 2);
        OWN(multiply_rows)(weights, value_panels, keys / 2, size, sums);
        for (int64_t r = 0; r < rows; r++) {
#pragma omp simd
            for (int64_t c = 0; c < size; c++) y[(top + r) * hidden + c] = sums[r * size + c] * scales[r];
        }
    }
}

/* Attend with TASK_HEADS heads in one window. */
TARGET static void OWN(attend_task)(const void *shared, int64_t number, void *scratch) {
    const Attention *job = shared;
    const int64_t parts = DIVIDE_UP(job->heads, TASK_HEADS);
    const int64_t *edges = job->edges + number / parts, first = number % parts * TASK_HEADS;
    for (int64_t head = first; head < MIN(first + TASK_HEADS, job->heads); head++)
        OWN(attend_head)(job, edges[0], edges[1] - edges[0], head, scratch);
}
