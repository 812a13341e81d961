#pragma once

/* How many threads this process can keep busy: the physical cores of its affinity mask, capped by
 * its control groups' CPU quota. A second hardware thread adds nothing to a saturated FMA unit. */
int cores_available(void);
