/* Normalizing rows and rounding them to integers, each row in one visit and with a scale of its own. */

#if !defined(SIGN_OF)
typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));

/* Fixed, arbitrary signs. Without them the rotation would gather a row's mean in one channel. */
#define SIGN_OF(i) ((i) < 64 ? 0x9E3779B97F4A7C15u >> (i) % 64 & 1 : 0xD1B54A32D192ED03u >> (i) % 64 & 1) ? -1.0f : 1.0f
#define SIGNS_FROM(i) \
    (Eight){SIGN_OF(i), SIGN_OF(i + 1), SIGN_OF(i + 2), SIGN_OF(i + 3), \
            SIGN_OF(i + 4), SIGN_OF(i + 5), SIGN_OF(i + 6), SIGN_OF(i + 7)}
#endif

/* Return the largest magnitude, or NaN if there is one. As integers, magnitudes keep their order, with NaN on top. */
TARGET INLINE float OWN(find_largest)(const float *x, int64_t width) {
    int32_t top = 0;
#pragma omp simd reduction(max : top)
    for (int64_t i = 0; i < width; i++) top = MAX(top, bits_of(x[i]) & INT32_MAX);
    return float_of(top);
}

/* Add up the squares of (x - centre) * unit. Separate sums keep the additions from waiting for each other. */
TARGET INLINE float OWN(add_squares)(const float *x, int64_t width, float centre, float unit) {
    float sums[32] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + 32 <= width; i += 32)
        for (int j = 0; j < 32; j++) sums[j] += ((x[i + j] - centre) * unit) * ((x[i + j] - centre) * unit);
    for (; i < width; i++) sum += ((x[i] - centre) * unit) * ((x[i] - centre) * unit);
#pragma omp simd reduction(+ : sum)
    for (int j = 0; j < 32; j++) sum += sums[j];
    return sum;
}

TARGET INLINE void OWN(normalize)(const Rounding *job, const float *restrict x, float *restrict y) {
    const int64_t width = job->width;
    const float *restrict gain = job->gain, *restrict shift = job->shift;
    float mean = 0;
    if (job->centres) {
#pragma omp simd reduction(+ : mean)
        for (int64_t i = 0; i < width; i++) mean += x[i];
        mean /= width;
    }
    const float unit = 1 / sqrtf(OWN(add_squares)(x, width, mean, 1) / width + (float)job->epsilon);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) y[i] = (x[i] - mean) * unit * gain[i] + shift[i];
}

/* Multiply a block by a Hadamard matrix. That spreads a large channel over all, and makes dot products `block` times
 * as large if it is done to both sides. */
TARGET INLINE void OWN(rotate)(float *x, int block) {
    Eight v[16];
    UNROLLED for (int i = 0; i < block / 8; i++) {
        Eight a = ((const Eight *)x)[i] * SIGNS_FROM(8 * i);
        a = a * (Eight){1, -1, 1, -1, 1, -1, 1, -1} + (Eight){a[1], a[0], a[3], a[2], a[5], a[4], a[7], a[6]};
        a = a * (Eight){1, 1, -1, -1, 1, 1, -1, -1} + (Eight){a[2], a[3], a[0], a[1], a[6], a[7], a[4], a[5]};
        v[i] = a * (Eight){1, 1, 1, 1, -1, -1, -1, -1} + (Eight){a[4], a[5], a[6], a[7], a[0], a[1], a[2], a[3]};
    }
    UNROLLED for (int step = 1; step < 16; step *= 2)
        UNROLLED for (int i = 0; i < block / 8; i++)
            if (step < block / 8 && !(i & step)) {
                const Eight sum = v[i] + v[i + step];
                v[i + step] = v[i] - v[i + step];
                v[i] = sum;
            }
    UNROLLED for (int i = 0; i < block / 8; i++) ((Eight *)x)[i] = v[i];
}

/* Round a row to 8 bits, and return the worth of a step. That is NaN if the row holds NaN or infinity. */
TARGET INLINE float OWN(round_to_8)(const Rounding *job, const float *x, int offset, float *rotated, int8_t *restrict q) {
    const int64_t padded = 4 * job->words;
    const float *restrict mean = job->mean, *restrict factor = job->factor;
    if (mean) {
#pragma omp simd
        for (int64_t i = 0; i < job->width; i++) rotated[i] = (x[i] - mean[i]) * factor[i];
    } else {
        memcpy(rotated, x, job->width * sizeof *x);
    }
    memset(rotated + job->width, 0, (padded - job->width) * sizeof *x);
    for (int64_t i = 0; i < padded; i += job->block) {
        if (job->block == 128) OWN(rotate)(rotated + i, 128);
        else OWN(rotate)(rotated + i, 64);
    }
    const float largest = OWN(find_largest)(rotated, padded);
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
    const float length = sqrtf(OWN(add_squares)(x, width, 0, 1 / largest)); /* in these units no square overflows */
    /* Rounding lengthens a row by at most half the root of its width. 46,300 leaves room for the error of `length`. */
    const float steps = fminf(32766, (46300 - 0.5f * sqrtf(width)) / length) / largest;
    q[2 * job->words - 1] = 0;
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
    }
}
