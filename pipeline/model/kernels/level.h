/* One level of instructions. Whoever includes this defines:
 *
 *   LEVEL          a suffix for its names
 *   TARGET         the attribute that allows its instructions
 *   LANES          the words in a register
 *   VECTORS        the registers of sums in one row of a tile
 *   ADD_16, ADD_8  (sum, x, w), which adds each word's dot product to its lane. Either may be missing
 *   PAIRED         if 16 bits are multiplied as paired.h says, and then also:
 *   PAIRED_COLUMNS the columns of a task that are multiplied in that way
 *   PAIRED_ROWS    the rows whose sums fit the registers at once, a divisor of TILE_ROWS
 */
#define JOIN_NAMES(name, level) name##_##level
#define WITH_LEVEL(name, level) JOIN_NAMES(name, level)
#define OWN(name) WITH_LEVEL(name, LEVEL)

#if defined(PAIRED)
#define TASK_COLUMNS (VECTORS * LANES)
#else
#define TASK_COLUMNS 64
#endif

#include "vectors.h"
#if defined(PAIRED)
#include "paired.h"
#endif
#include "product.h"
#include "rounding.h"

#if defined(ADD_16)
#include "attention.h"
static const Level OWN(level) = {OWN(round_task), OWN(multiply_task), OWN(attend_task), TASK_COLUMNS};
#else
static const Level OWN(level) = {OWN(round_task), OWN(multiply_task), NULL, TASK_COLUMNS};
#endif

#undef LEVEL
#undef TARGET
#undef LANES
#undef VECTORS
#undef ADD_16
#undef ADD_8
#undef PAIRED
#undef PAIRED_COLUMNS
#undef PAIRED_ROWS
#undef TASK_COLUMNS
