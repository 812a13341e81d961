/* CUDA graphs, made by capturing the compute stream. */
#pragma once

#include "kernels/cuda/gpu.cuh"

extern const Graphs cuda_graphs;
