#include "kernels/host_ops.h"
#include "kernels/reference/reference.h"

static void close_nothing(Device *device) {
    (void)device;
}

#define IGNORE_DEVICE(name, Type)                                                                  \
    static void name(Device *device, const Type *op) {                                             \
        (void)device;                                                                              \
        reference_##name(op);                                                                      \
    }
FOR_EACH_OPERATION(IGNORE_DEVICE)

#define ENTRY(name, Type) .name = (name),
static const Ops ops = {HOST_OPS, .close = close_nothing, FOR_EACH_OPERATION(ENTRY)};

Device *reference_device(void) {
    static Device device = {.ops = &ops, .name = "reference", HOST_PRECISION, .threads = 1};
    return &device;
}
