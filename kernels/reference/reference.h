/* The reference back end: each operation as its definition, on one thread, summing in float64.
 * It exists to be read and to be compared with. It has no state, and cannot fail. */
#pragma once

#include "kernels/ops.h"

/* A static device, which any thread may use. Closing it does nothing. */
Device *reference_device(void);

#define REFERENCE_DECLARE(name, Type) void reference_##name(const Type *op);
FOR_EACH_OPERATION(REFERENCE_DECLARE)
