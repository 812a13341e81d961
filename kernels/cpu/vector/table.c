#include "kernels/cpu/vector/operations.h"
#include "kernels/host_ops.h"

#define ENTRY(name, Type) .name = ISA(name),
const Ops ISA(cpu_ops) = {HOST_OPS, FOR_EACH_OPERATION(ENTRY)};
