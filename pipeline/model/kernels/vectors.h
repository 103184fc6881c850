/* Registers of LANES numbers. Compilers vectorize elementwise loops well, but sums and maxima need these. */

#define Ints OWN(IntVector)
#define Floats OWN(FloatVector)
#define IntValue OWN(AlignedInts)
#define FloatValue OWN(AlignedFloats)
/* Functions take and return the first two, since GCC for Arm crashes on the others, which may point into any array. */
typedef int32_t IntValue __attribute__((vector_size(4 * LANES)));
typedef float FloatValue __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

/* These list f(lane, ...) for each lane. */
#define LANES_FROM(i, f, ...) f((i), __VA_ARGS__), f((i + 1), __VA_ARGS__), f((i + 2), __VA_ARGS__), f((i + 3), __VA_ARGS__)
#define EACH_OF_4(...) LANES_FROM(0, __VA_ARGS__)
#define EACH_OF_8(...) EACH_OF_4(__VA_ARGS__), LANES_FROM(4, __VA_ARGS__)
#define EACH_OF_16(...) EACH_OF_8(__VA_ARGS__), LANES_FROM(8, __VA_ARGS__), LANES_FROM(12, __VA_ARGS__)
#define EACH_LANE(...) WITH_LEVEL(EACH_OF, LANES)(__VA_ARGS__)

/* Exchange the lanes that lie `step` apart. */
#define PARTNER(lane, v, step) v[(lane ^ (step)) % LANES]
#define SWAPPED(v, step) ((__typeof__(v)){EACH_LANE(PARTNER, v, step)})
#define EACH_STEP(statement)         \
    do {                             \
        statement(1);                \
        statement(2);                \
        if (LANES > 4) statement(4); \
        if (LANES > 8) statement(8); \
    } while (0)

TARGET INLINE IntValue OWN(larger)(IntValue a, IntValue b) {
#if defined(__x86_64__) && !defined(EMULATED)
    __asm__("vpmaxsd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
#else
    const Ints is_a = a > b;
    return (a & is_a) | (b & ~is_a);
#endif
}

/* As integers, magnitudes keep their order, with NaN on top. */
TARGET INLINE IntValue OWN(larger_magnitude)(IntValue top, FloatValue x) {
    return OWN(larger)(top, (Ints)x & INT32_MAX);
}

TARGET INLINE int32_t OWN(largest_lane)(IntValue v) {
#define KEEP_LARGER(step) v = OWN(larger)(v, SWAPPED(v, step))
    EACH_STEP(KEEP_LARGER);
    return v[0];
}

#define ADD_PARTNER(step) v += SWAPPED(v, step)
TARGET INLINE float OWN(add_lanes)(FloatValue v) {
    EACH_STEP(ADD_PARTNER);
    return v[0];
}

/* Return the largest magnitude, or NaN if there is one. */
TARGET INLINE float OWN(find_largest)(const float *x, int64_t width) {
    Ints even = {0}, odd = {0};
    int64_t i = 0;
    for (; i + 2 * LANES <= width; i += 2 * LANES) {
        even = OWN(larger_magnitude)(even, *(const Floats *)(x + i));
        odd = OWN(larger_magnitude)(odd, *(const Floats *)(x + i + LANES));
    }
    int32_t top = OWN(largest_lane)(OWN(larger)(even, odd));
    for (; i < width; i++) top = MAX(top, bits_of(x[i]) & INT32_MAX);
    return float_of(top);
}

/* Add up (x - centre) * unit, or its squares. Separate sums keep the additions from waiting for each other. */
TARGET INLINE float OWN(add_up)(const float *x, int64_t width, float centre, float unit, int squares) {
    Floats sums[4] = {{0}};
    int64_t i = 0;
    for (; i + 4 * LANES <= width; i += 4 * LANES)
        UNROLLED for (int j = 0; j < 4; j++) {
            const Floats term = (((const Floats *)(x + i))[j] - centre) * unit;
            if (squares) sums[j] += term * term;
            else sums[j] += term;
        }
    float sum = OWN(add_lanes)((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; i < width; i++) {
        const float term = (x[i] - centre) * unit;
        sum += squares ? term * term : term;
    }
    return sum;
}
