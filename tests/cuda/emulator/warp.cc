/* Warp-wide instructions, with the fragment layouts of the PTX manual. There, a lane's group is
 * lane / 4, its place in the group lane % 4, and a register holds its lower element first. */
#include "kernels/precision.h"
#include "tests/cuda/emulator/emulator.h"

#include <cstring>

namespace emulator {
namespace {

using Parts = const Part *const[LANES];

void load_matrices(const Parts &parts) {
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < LANES; lane++) {
        check_shared(parts[lane]->in, 16, "ldmatrix");
        memcpy(matrices[lane / 8][lane % 8], parts[lane]->in, 16);
    }
    for (int lane = 0; lane < LANES; lane++) {
        const int group = lane / 4, pair = lane % 4 * 2;
        uint16_t registers[4][2];
        for (int m = 0; m < 4; m++)
            for (int i = 0; i < 2; i++)
                registers[m][i] =
                    parts[0]->variant ? matrices[m][pair + i][group] : matrices[m][group][pair + i];
        memcpy(parts[lane]->out, registers, sizeof registers);
    }
}

/* mma.m16n8k16: a lane has elements a0 to a7, b0 to b3 and c0 to c3. */
void multiply(const Parts &parts) {
    const Precision type = parts[0]->variant ? PRECISION_FP16 : PRECISION_BF16;
    float a[16][16], b[16][8], c[16][8] = {};
    for (int lane = 0; lane < LANES; lane++) {
        const int group = lane / 4, pair = lane % 4 * 2;
        float elements[12];
        precision_widen(type, elements, parts[lane]->in, 12);
        for (int i = 0; i < 8; i++)
            a[group + (i & 2 ? 8 : 0)][pair + (i & 1) + (i >= 4 ? 8 : 0)] = elements[i];
        for (int i = 0; i < 4; i++) b[pair + (i & 1) + (i >= 2 ? 8 : 0)][group] = elements[8 + i];
    }
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 16; k++)
            for (int column = 0; column < 8; column++) c[row][column] += a[row][k] * b[k][column];
    /* A broken card, for the test of the start-up check. */
    static const bool broken = setting("BREAK_MMA", 0);
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < 4; i++)
            static_cast<float *>(parts[lane]->out)[i ^ broken] +=
                c[lane / 4 + (i >= 2 ? 8 : 0)][lane % 4 * 2 + (i & 1)];
}

} // namespace

void perform(const Parts &parts) {
    const Part &first = *parts[0];
    if (first.meeting == LOAD_MATRICES) load_matrices(parts);
    if (first.meeting == MMA) multiply(parts);
    for (int lane = 0; first.meeting == SHUFFLE && lane < LANES; lane++)
        memcpy(parts[lane]->out, parts[lane ^ first.variant]->in, first.bytes);
}

} // namespace emulator
