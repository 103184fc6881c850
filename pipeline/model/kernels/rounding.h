/* Normalizing rows and rounding them to integers, each row in one visit and with a scale of its own. */

/* Fixed, arbitrary signs. Without them the rotation would gather a row's mean in one channel. */
#define SIGN_OF(lane, first) \
    (((first) < 64 ? 0x9E3779B97F4A7C15u : 0xD1B54A32D192ED03u) >> ((first) + lane) % 64 & 1 ? -1.0f : 1.0f)

TARGET INLINE void OWN(normalize)(const Rounding *job, const float *restrict x, float *restrict y) {
    const int64_t width = job->width;
    const float *restrict gain = job->gain, *restrict shift = job->shift;
    const float mean = job->centres ? OWN(add_up)(x, width, 0, 1, 0) / width : 0;
    const float unit = 1 / sqrtf(OWN(add_up)(x, width, mean, 1, 1) / width + (float)job->epsilon);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) y[i] = (x[i] - mean) * unit * gain[i] + shift[i];
}

/* Multiply a block by a Hadamard matrix. That spreads a large channel over all, and makes dot products `block` times
 * as large if it is done to both sides. Return the largest magnitudes of the result and `top`. */
TARGET INLINE IntValue OWN(rotate)(float *x, int block, IntValue top) {
#define SIGN_IN_PAIR(lane, step) (lane & (step) ? -1.0f : 1.0f)
#define MIX_LANES(step) a = a * (Floats){EACH_LANE(SIGN_IN_PAIR, step)} + SWAPPED(a, step)
    Floats v[128 / LANES];
    UNROLLED for (int i = 0; i < block / LANES; i++) {
        Floats a = ((const Floats *)x)[i] * (Floats){EACH_LANE(SIGN_OF, LANES * i)};
        EACH_STEP(MIX_LANES);
        v[i] = a;
    }
    UNROLLED for (int step = 1; step < 128 / LANES; step *= 2)
        UNROLLED for (int i = 0; i < block / LANES; i++)
            if (step < block / LANES && !(i & step)) {
                const Floats sum = v[i] + v[i + step];
                v[i + step] = v[i] - v[i + step];
                v[i] = sum;
            }
    Ints own = {0};
    UNROLLED for (int i = 0; i < block / LANES; i++) {
        ((Floats *)x)[i] = v[i];
        own = OWN(larger_magnitude)(own, v[i]);
    }
    return OWN(larger)(top, own);
}

/* Round a row to 8 bits, and return the worth of a step. That is NaN if the row holds NaN or infinity. */
TARGET INLINE float OWN(round_to_8)(const Rounding *job, const float *x, int offset, float *rotated, int8_t *restrict q) {
    const int64_t width = job->width, padded = 4 * job->words;
    const float *restrict mean = job->mean, *restrict factor = job->factor;
    if (mean) {
#pragma omp simd
        for (int64_t i = 0; i < width; i++) rotated[i] = (x[i] - mean[i]) * factor[i];
    } else {
        memcpy(rotated, x, width * sizeof *x);
    }
    if (padded > width) memset(rotated + width, 0, (padded - width) * sizeof *x);
    Ints top = {0};
    for (int64_t i = 0; i < padded; i += job->block)
        top = job->block == 128 ? OWN(rotate)(rotated + i, 128, top) : OWN(rotate)(rotated + i, 64, top);
    const float largest = float_of(OWN(largest_lane)(top));
    const int is_usable = largest >= 128 * FLT_MIN && largest <= FLT_MAX;
    const float steps = is_usable ? 127 / largest : 0;
#pragma omp simd
    for (int64_t i = 0; i < padded; i++) q[i] = (int8_t)bits_of(rotated[i] * steps + (ROUNDER + offset));
    return is_usable ? largest / 127 : largest <= FLT_MAX ? 0 : NAN;
}

/* The same for 16 bits. The row gets a length under sqrt(2^31), so by the Cauchy-Schwarz inequality no sum of products,
 * whole or partial, can overflow. */
TARGET INLINE float OWN(round_to_16)(const Rounding *job, const float *restrict x, int16_t *restrict q) {
    const int64_t width = job->width;
    const float largest = OWN(find_largest)(x, width);
    if (!(largest >= 32768 * FLT_MIN && largest <= FLT_MAX)) {
        memset(q, 0, 4 * job->words);
        return largest <= FLT_MAX ? 0 : NAN;
    }
    const float length = sqrtf(OWN(add_up)(x, width, 0, 1 / largest, 1)); /* in these units no square overflows */
    /* Rounding lengthens a row by at most half the root of its width. 46,300 leaves room for the error of `length`. */
    const float steps = MIN(job->is_weight ? HALF_RANGE : 32766, (46300 - 0.5f * sqrtf(width)) / length) / largest;
    if (2 * job->words > width) memset(q + width, 0, (2 * job->words - width) * sizeof *q);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) q[i] = (int16_t)bits_of(x[i] * steps + ROUNDER);
    return 1 / steps;
}

/* Round PANEL rows. */
TARGET static void OWN(round_task)(const void *shared, int64_t number, void *scratch) {
    const Rounding *job = shared;
    const int64_t words = job->words;
    for (int64_t row = number * PANEL; row < MIN((number + 1) * PANEL, job->rows); row++) {
        const float *x = job->x + row * job->width;
        if (job->gain) {
            OWN(normalize)(job, x, job->normed + row * job->width);
            x = job->normed + row * job->width;
        } else {
            for (int64_t i = 0; i < job->width; i += 16) __builtin_prefetch(x + job->width + i, 0, 2); /* the next row */
        }
        void *q = job->excess ? (int32_t *)scratch + 4 * words : job->steps + row * words;
        const int offset = job->excess ? 0 : job->offset;
        job->scale[row] = job->bits == 8 ? OWN(round_to_8)(job, x, offset, scratch, q) : OWN(round_to_16)(job, x, q);
        if (job->excess) {
            int32_t *column = job->steps + number * PANEL * words + row % PANEL, sum = 0;
            for (int64_t k = 0; k < words; k++) memcpy(column + k * PANEL, (int32_t *)q + k, sizeof *column);
            for (int64_t i = 0; i < (job->offset ? 4 * words : 0); i++) sum += ((int8_t *)q)[i];
            job->excess[row] = sum * job->offset;
        }
#if defined(PAIRED)
        if (job->excess && row % TASK_COLUMNS < PAIRED_COLUMNS) job->excess[row] = OWN(multiply_pairs)(q, words);
        if (job->remainders) OWN(set_aside)(job, x, job->scale[row], q, job->remainders + row);
#endif
    }
}
