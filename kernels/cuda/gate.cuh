#pragma once

#include "kernels/cuda/values.cuh"

/* GELU is x times a gate. */
struct Gate {
    float value, slope;
};

DEVICE Gate gate(Activation activation, float x) {
    if (activation == ACTIVATION_GELU_EXACT)
        return {0.5F + 0.5F * erff(x * 0.70710678119F), 0.3989422804F * fast_exp(-0.5F * x * x)};
    /* (1 + tanh(u)) / 2 is the logistic function of 2u, and a is 2 sqrt(2 / pi). */
    constexpr float a = 1.5957691216F, b = a * 0.044715F;
    const float value = logistic(x * (a + b * x * x));
    return {value, value * (1 - value) * (a + 3 * b * x * x)};
}
