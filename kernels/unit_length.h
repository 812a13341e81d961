/* Scaling to unit length, as the fast back ends do it. */
#pragma once

#include "kernels/ops.h"

#include <math.h>

EVERYWHERE float inverse_length(float squares) {
    return 1 / fmaxf(sqrtf(squares), UNIT_EPSILON);
}

/* The gradient of x is inverse x (d - u (u . d)), where u is its unit vector and d that one's
 * gradient. Given u . d, this is the factor of x itself within the brackets. A row shorter than
 * UNIT_EPSILON is divided by a constant, so there it is 0. */
EVERYWHERE float radial_factor(float along, float inverse) {
    return inverse < 1 / UNIT_EPSILON ? -along * inverse : 0;
}
