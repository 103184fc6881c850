/* Reads an input and weights of 70 by 384 floats. Writes their integers, the sums, and the product after GELU. */
#include <stdio.h>

#include "kernels.c"

enum { ROWS = 70, WIDTH = 384, WORDS = WIDTH / 4 };

static float given[2][ROWS * WIDTH], scales[2][ROWS], ones[ROWS], bias[ROWS], y[ROWS * ROWS];
static int32_t steps[2][72 * WORDS], panels[128 * WORDS], excess[ROWS];

int main(void) {
    const Level *level = find_level("Arm dot product");
    if (!level) return 2;
    if (fread(given, sizeof given, 1, stdin) != 1) return 1;
    Rounding rounding = {.rows = ROWS, .width = WIDTH, .words = WORDS, .bits = 8, .block = 128};
    for (int side = 0; side < 2; side++) {
        rounding.x = given[side], rounding.steps = steps[side], rounding.scale = scales[side];
        round_rows(level, &rounding, NULL, 1);
        fwrite(steps[side], WIDTH, ROWS, stdout);
    }
    rounding.steps = panels, rounding.excess = excess;
    round_rows(level, &rounding, NULL, 1);
    for (int row = 0; row < ROWS; row++) ones[row] = 1, scales[1][row] /= 128;
    Product product = {steps[0], panels, NULL, excess, ones, ones, bias, NULL, y, ROWS, ROWS, WORDS, 8, NO_ACTIVATION};
    multiply(level, &product, NULL, 1);
    fwrite(y, sizeof y, 1, stdout);
    product.x_scale = scales[0], product.w_scale = scales[1], product.activation = GELU;
    multiply(level, &product, NULL, 1);
    fwrite(y, sizeof y, 1, stdout);
    return 0;
}
