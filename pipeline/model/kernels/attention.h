/* Attention in 16-bit integers. A head's queries, keys and values each have one scale for a whole window.
 *
 * Each lane holds the scores of one query, so that a softmax needs no sums across lanes, and keys need no padding.
 *
 * Numbers are taken in groups of two registers. A word pairs each lane of the first with that of the second, so that
 * packing moves nothing between lanes.
 */
#define GROUP (2 * LANES)
#define HEAD_ROWS (LANES / 2) /* the rows of a tile */

TARGET INLINE int32_t OWN(pack_pair)(float low, float high, float steps) {
    return (bits_of(low * steps + ROUNDER) & 0xFFFF) | (uint32_t)bits_of(high * steps + ROUNDER) << 16;
}

TARGET INLINE void OWN(pack_row)(const float *restrict x, int64_t width, float steps, int32_t *restrict words) {
    for (int64_t i = 0; i < width; i += GROUP) {
        __builtin_prefetch(x + width + i), __builtin_prefetch(x + width + i + LANES); /* the next head */
#pragma omp simd
        for (int j = 0; j < LANES; j++) words[i / 2 + j] = OWN(pack_pair)(x[i + j], x[i + LANES + j], steps);
    }
}

/* Find the largest magnitude in some rows, as `find_largest` does. It is never so small that it cannot divide. */
TARGET INLINE float OWN(find_largest_of_head)(const float *x, int64_t rows, int64_t stride, int64_t size) {
    Ints even = {0}, odd = (Ints){0} + bits_of(1e-15f);
    for (int64_t row = 0; row < rows; row++, x += stride)
        for (int64_t i = 0; i < size; i += GROUP) {
            even = OWN(larger_magnitude)(even, *(const Floats *)(x + i));
            odd = OWN(larger_magnitude)(odd, *(const Floats *)(x + i + LANES));
        }
    return float_of(OWN(largest_lane)(OWN(larger)(even, odd)));
}

/* Compute the scores, [keys][GROUP], of one or two registers of queries. */
TARGET __attribute__((noinline)) static void OWN(score)(
    const int32_t *keys, int64_t length, const int32_t *queries, int64_t count, int64_t words, int32_t *scores
) {
    for (int64_t key = 0; key < length; key += HEAD_ROWS, keys += HEAD_ROWS * words, scores += HEAD_ROWS * GROUP) {
        if (count > LANES) OWN(multiply_tile)(keys, words, 1, queries, words, 16, HEAD_ROWS, 2, scores, GROUP);
        else OWN(multiply_tile)(keys, words, 1, queries, words, 16, HEAD_ROWS, 1, scores, GROUP);
    }
}

/* Compute the weighted sums of the values, [HEAD_ROWS][size], for some queries. */
TARGET __attribute__((noinline)) static void OWN(mix_values)(
    const int32_t *weights, const int32_t *values, int64_t pairs, int64_t size, int32_t *sums
) {
    for (int64_t c = 0; c < size; c += GROUP)
        OWN(multiply_tile)(weights, 1, GROUP, values + c * pairs, pairs, 16, HEAD_ROWS, 2, sums + c, size);
}

/* Turn the scores of LANES queries into weights, [pairs of keys][GROUP]. Set `scales` to what their steps are worth. */
TARGET INLINE void OWN(softmax)(
    const int32_t *restrict scores, int64_t length, float unit, float *restrict powers, int32_t *restrict weights,
    float *restrict scales
) {
    Ints even = *(const Ints *)scores, odd = *(const Ints *)(scores + (length - 1) * GROUP);
    for (int64_t key = 0; key + 1 < length; key += 2) {
        even = OWN(larger)(even, *(const Ints *)(scores + key * GROUP));
        odd = OWN(larger)(odd, *(const Ints *)(scores + (key + 1) * GROUP));
    }
    float top[LANES], steps[LANES];
    *(Floats *)top = __builtin_convertvector(OWN(larger)(even, odd), Floats);
    Floats sum = {0};
    for (int64_t key = 0; key < length; key++) {
#pragma omp simd
        for (int j = 0; j < LANES; j++) powers[key * LANES + j] = power_of_two((scores[key * GROUP + j] - top[j]) * unit);
        sum += ((Floats *)powers)[key];
    }
    ((Floats *)powers)[length] = (Floats){0};
    /* Even rounded up, the weights add up to under 2^16. So their products with the values fit 32 bits. */
    *(Floats *)steps = (float)(65400 - length / 2) / sum;
#pragma omp simd
    for (int j = 0; j < LANES; j++) steps[j] = MIN(32700, steps[j]);
    for (int64_t key = 0; key < length; key += 2) {
#pragma omp simd
        for (int j = 0; j < LANES; j++)
            weights[key * LANES + j] = OWN(pack_pair)(powers[key * LANES + j], powers[(key + 1) * LANES + j], steps[j]);
    }
    *(Floats *)scales = 1 / (*(Floats *)steps * sum);
}

TARGET INLINE void OWN(attend_head)(const Attention *job, int64_t first, int64_t length, int64_t head, int32_t *scratch) {
    const int64_t size = job->size, words = size / 2, hidden = job->heads * size, stride = 3 * hidden;
    const int64_t pairs = DIVIDE_UP(length, 2), room = DIVIDE_UP(length + 1, HEAD_ROWS) * HEAD_ROWS;
    const float *q = job->qkv + first * stride + head * size, *k = q + hidden, *v = k + hidden;
    float *y = job->y + first * hidden + head * size;
    int32_t *keys = scratch, *value_panels = keys + room * words, *query_panels = value_panels + room * words;
    int32_t *scores = query_panels + GROUP * words, *weights = scores + room * GROUP, *sums = weights + room * LANES;
    float *powers = (float *)(sums + HEAD_ROWS * size);

    const float most = floorf(sqrtf(2147000000.0f / size)); /* so that no score overflows */
    const float q_steps = most / OWN(find_largest_of_head)(q, length, stride, size);
    const float k_steps = most / OWN(find_largest_of_head)(k, length, stride, size);
    const float v_steps = 32766 / OWN(find_largest_of_head)(v, length, stride, size);
    const float unit = 1.44269504f / sqrtf(size) / q_steps / k_steps;
    const float v_scale = q_steps > 0 && k_steps > 0 && v_steps > 0 ? 1 / v_steps : NAN;

    for (int64_t key = 0; key < length; key++) OWN(pack_row)(k + key * stride, size, k_steps, keys + key * words);
    for (int64_t pair = 0; pair < pairs; pair++) {
        const float *low = v + 2 * pair * stride, *high = v + MIN(2 * pair + 1, length - 1) * stride;
        for (int64_t c = 0; c < size; c += PANEL) {
            int32_t *restrict packed = value_panels + c * pairs + pair * PANEL;
            __builtin_prefetch(low + size + c), __builtin_prefetch(high + size + c);
#pragma omp simd
            for (int j = 0; j < PANEL; j++) packed[j] = OWN(pack_pair)(low[c + j], high[c + j], v_steps);
        }
    }
    /* Lanes and rows beyond the last query or key hold leftovers, whose results are never stored. */
    for (int64_t start = 0; start < length; start += GROUP) {
        const int64_t count = MIN(GROUP, length - start);
        float scales[GROUP];
        for (int64_t query = 0; query < count; query++) {
            OWN(pack_row)(q + (start + query) * stride, size, q_steps, sums);
            int32_t *column = query_panels + query / PANEL * PANEL * words + query % PANEL;
            for (int64_t word = 0; word < words; word += 16)
                UNROLLED for (int j = 0; j < 16; j++) column[(word + j) * PANEL] = sums[word + j];
        }
        OWN(score)(keys, length, query_panels, count, words, scores);
        for (int64_t lane = 0; lane < count; lane += LANES)
            OWN(softmax)(scores + lane, length, unit, powers, weights + lane, scales + lane);
        for (int64_t top = 0; top < count; top += HEAD_ROWS) {
            OWN(mix_values)(weights + top, value_panels, pairs, size, sums);
            for (int64_t r = 0; r < MIN(HEAD_ROWS, count - top); r++) {
                const float scale = scales[top + r] * v_scale;
                float *restrict row = y + (start + top + r) * hidden;
                for (int64_t c = 0; c < size; c += LANES)
                    *(Floats *)(row + c) = __builtin_convertvector(*(Ints *)(sums + r * size + c), Floats) * scale;
            }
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
