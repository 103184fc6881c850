/* Winograd's inner product (1968), for 16 bits. It gives exactly the same sums with fewer multiplications.
 *
 * For two neighbouring words a, b of an input and u, v of the weights,
 *
 *     a u + b v = (a + v)(b + u) - a b - u v,
 *
 * where a b is summed once for each row, and u v once for each column. That trades a multiplication for two additions,
 * which pays on a processor that has separate units for those. To keep both kinds of unit busy, a level may compute
 * only the first PAIRED_COLUMNS of a task in this way.
 *
 * The additions must fit 16 bits. Weights are at most HALF_RANGE, and an input's few larger integers are set aside, and
 * multiplied apart. Sums may wrap around on the way, since the final ones fit 32 bits.
 */
#define Shorts OWN(ShortVector)
typedef uint16_t Shorts __attribute__((vector_size(4 * LANES)));

/* Word k of the columns whose sums are in register c of a row. */
#define PANEL_WORD(c, k) *(const Ints *)(w + ((c) * LANES / PANEL * words + (k)) * PANEL + (c) * LANES % PANEL)

/* Return the sum of a b over all pairs of words in a row. */
TARGET INLINE int32_t OWN(multiply_pairs)(const int32_t *row, int64_t words) {
#define IF_EVEN(lane, value) (lane % 2 ? 0 : value)
    Ints v = {0};
    for (int64_t k = 0; k < words; k += LANES) {
        const Ints pairs = *(const Ints *)(row + k);
        const Ints firsts = pairs & (Ints){EACH_LANE(IF_EVEN, -1)}, seconds = SWAPPED(pairs, 1);
        ADD_16(v, firsts, seconds);
    }
    EACH_STEP(ADD_PARTNER);
    return v[0];
}

/* Move the large integers of a row `q`, which was rounded from `x`, to its remainder. */
TARGET INLINE void OWN(set_aside)(const Rounding *job, const float *x, float scale, int16_t *q, Remainder *remainder) {
    remainder->count = 0;
    for (int64_t start = 0; start < job->width; start += 64) {
        const int64_t end = MIN(start + 64, job->width);
        if (OWN(find_largest)(x + start, end - start) < (HALF_RANGE - 1) * scale) continue;
        for (int64_t i = start; i < end; i++)
            if (abs(q[i]) > HALF_RANGE + 1) {
                remainder->places[remainder->count] = i / 2;
                remainder->words[remainder->count++] = (uint32_t)(uint16_t)q[i] << i % 2 * 16;
                q[i] = 0;
            }
    }
    remainder->pairs = OWN(multiply_pairs)((const int32_t *)q, job->words);
}

/* Compute the sums of PAIRED_ROWS rows of a tile. */
TARGET __attribute__((noinline)) static void OWN(paired_rows)(const int32_t *x, const int32_t *w, int64_t words, int32_t *out) {
    Ints sums[PAIRED_ROWS][VECTORS] = {{{0}}};
    for (int64_t k = 0; k < words; k += 2, x += 2, w += 2 * PANEL)
        UNROLLED for (int r = 0; r < PAIRED_ROWS; r++) {
            const Ints a = (Ints){0} + x[r * words], b = (Ints){0} + x[r * words + 1];
            UNROLLED for (int c = 0; c < VECTORS; c++) {
                const Ints u = PANEL_WORD(c, 0), v = PANEL_WORD(c, 1);
                if (c * LANES < PAIRED_COLUMNS) {
                    const Ints left = (Ints)((Shorts)a + (Shorts)v), right = (Ints)((Shorts)b + (Shorts)u);
                    ADD_16(sums[r][c], left, right);
                } else {
                    ADD_16(sums[r][c], a, u);
                    ADD_16(sums[r][c], b, v);
                }
            }
        }
    UNROLLED for (int r = 0; r < PAIRED_ROWS; r++)
        UNROLLED for (int c = 0; c < VECTORS; c++) ((Ints *)out)[r * VECTORS + c] = sums[r][c];
}

/* Complete the sums of one row of a tile. The column's own term is its `excess`, which is subtracted later. */
TARGET INLINE void OWN(add_remainder)(const Remainder *remainder, const int32_t *w, int64_t words, int32_t *out) {
    Ints sums[VECTORS];
    UNROLLED for (int c = 0; c < VECTORS; c++)
        sums[c] = ((Ints *)out)[c] - (c * LANES < PAIRED_COLUMNS ? remainder->pairs : 0);
    for (int i = 0; i < remainder->count; i++) {
        const Ints word = (Ints){0} + remainder->words[i];
        UNROLLED for (int c = 0; c < VECTORS; c++) ADD_16(sums[c], word, PANEL_WORD(c, remainder->places[i]));
    }
    UNROLLED for (int c = 0; c < VECTORS; c++) ((Ints *)out)[c] = sums[c];
}
