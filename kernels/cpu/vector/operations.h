/* The operations of one instruction set. table.c gathers them for cpu.c. */
#pragma once

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector/simd.h"

extern const Ops ISA(cpu_ops);

#define DECLARE_OPERATION(name, Type) void ISA(name)(Device * device, const Type *op);
FOR_EACH_OPERATION(DECLARE_OPERATION)
