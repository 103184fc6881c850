/* One level of instructions. Whoever includes this defines:
 *
 *   LEVEL          a suffix for its names
 *   TARGET         the attribute that allows its instructions
 *   LANES          the words in a register
 *   VECTORS        the registers of sums in one row of a tile
 *   ADD_16, ADD_8  (sum, x, w), which adds each word's dot product to its lane. Either may be missing
 */
#define JOIN_NAMES(name, level) name##_##level
#define WITH_LEVEL(name, level) JOIN_NAMES(name, level)
#define OWN(name) WITH_LEVEL(name, LEVEL)
#define Ints OWN(Vector)

typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#include "product.h"
#include "rounding.h"

#if defined(ADD_16)
#include "attention.h"
static const Level OWN(level) = {OWN(round_task), OWN(multiply_task), OWN(attend_task)};
#else
static const Level OWN(level) = {OWN(round_task), OWN(multiply_task), NULL};
#endif

#undef LEVEL
#undef TARGET
#undef LANES
#undef VECTORS
#undef ADD_16
#undef ADD_8
