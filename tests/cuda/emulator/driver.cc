/* What Millrace asks of the driver itself, for tests that link libcuda.so.1 to the emulator. */
#include "tests/cuda/emulator/emulator.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

CUresult cuInit(unsigned /*flags*/) {
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    return static_cast<CUresult>(cudaGetDeviceCount(count));
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return ordinal < emulator::setting("GPUS", 1) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

/* The runtime numbers attributes and errors as the driver does. */
CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    return static_cast<CUresult>(
        cudaDeviceGetAttribute(pi, static_cast<cudaDeviceAttr>(attrib), dev));
}
