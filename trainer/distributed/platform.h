/* Each rank updates its own copy of some weights, so all must compute alike. Ranks settle on what
 * they have in common, and refuse any other difference. Every rank calls these, in this order. */
#pragma once

#include "common/base/error.h"
#include "trainer/distributed/mpi/communicator.h"

/* Sets up the environment, before the process has threads. */
bool platform_prepare(Error *error);

/* Before a device is opened. A rank with no MILLRACE_CPU_ISA takes the lowest that any will use. */
void platform_agree_on_isa(const Communicator *comm);

/* Compares the build, the device, its precision and its libraries. All get the same BAD_INPUT,
 * which names two ranks that differ. Call it again once NCCL is loaded. */
bool platform_compare(const Communicator *comm, Device *device, Error *error);
