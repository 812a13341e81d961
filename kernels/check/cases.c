/* What is compared: every operation, on sizes at and around the edges of vectors and tiles. */
#include "kernels/check/case_kinds.h"

#define CASE(kind, a, b, c, options)                                                               \
    {                                                                                              \
#kind " " #a " " #b " " #c " " #options, case_##kind, {a, b, c }, options, {               \
            0                                                                                      \
        }                                                                                          \
    }
#define GROUPED(heads, kv_heads, size, options, ...)                                               \
    {                                                                                              \
        "attention " #heads "/" #kv_heads " " #size " " #options " [" #__VA_ARGS__ "]",            \
            case_attention, {heads, size, kv_heads}, options, {                                    \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define PACKED(heads, size, options, ...)                                                          \
    {                                                                                              \
        "attention " #heads " " #size " " #options " [" #__VA_ARGS__ "]", case_attention,          \
            {heads, size, heads}, options, {                                                       \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

const Case check_cases[] = {
    CASE(embed, 1, 1, 1, 0),
    CASE(embed, 67, 33, 11, 0),
    CASE(embed, 130, 136, 1, 0),
    CASE(embed, 300, 200, 500, 0),
    CASE(embed, 4200, 8, 40, 0),
    CASE(embed, 9, 264, 5, 0),
    CASE(embed, 67, 33, 11, TYPED),
    CASE(embed, 130, 136, 7, TYPED),
    CASE(embed, 66000, 8, 900, 0),
    CASE(embed, 1000, 8, 30, 0),

    CASE(linear, 1, 1, 1, 0),
    CASE(linear, 1, 70, 300, TANH | BARE),
    CASE(linear, 1, 301, 70, 0),
    CASE(linear, 1, 70, 301, EXACT | OUT_IN),
    CASE(linear, 2, 300, 70, OUT_IN | BARE),
    CASE(linear, 5, 17, 15, EXACT | OUT_IN),
    CASE(linear, 7, 33, 49, TANH | STEEP),
    CASE(linear, 13, 31, 113, EXACT | STEEP),
    CASE(linear, 64, 64, 64, 0),
    CASE(linear, 37, 24, 56, TANH | OUT_IN),
    CASE(linear, 19, 26, 38, TANH),
    CASE(linear, 19, 26, 38, OUT_IN),
    CASE(linear, 65, 129, 257, TANH),
    CASE(linear, 391, 45, 83, OUT_IN),
    CASE(linear, 531, 40, 24, EXACT | BARE),
    CASE(linear, 23, 523, 401, TANH | OUT_IN),
    CASE(linear, 29, 401, 523, 0),
    CASE(linear, 130, 3, 16500, OUT_IN),
    CASE(linear, 1, 70, 30, FRESH | ONTO),
    CASE(linear, 30, 1, 9, FRESH | TANH),
    CASE(linear, 19, 25, 38, FRESH | ONTO | OUT_IN),
    CASE(linear, 300, 40, 24, FRESH | EXACT),
    CASE(linear, 70, 48, 520, ONTO),
    CASE(linear, 3, 5, 25000, FRESH | OUT_IN),
    CASE(linear, 3, 25000, 5, TANH),

    CASE(norm, 1, 1, 0, 0),
    CASE(norm, 3, 7, 0, BARE),
    CASE(norm, 65, 33, 0, DROP),
    CASE(norm, 130, 128, 0, DROP | BARE),
    CASE(norm, 2100, 24, 0, 0),
    CASE(norm, 9, 4104, 0, DROP),
    CASE(norm, 21, 33, 0, FRESH),
    CASE(norm, 21, 768, 0, FRESH),
    CASE(norm, 11, 392, 0, FRESH | DROP),
    CASE(norm, 3, 4096, 0, DROP),
    CASE(norm, 3, 2048, 0, FRESH | BARE),
    CASE(norm, 8300, 8, 0, FRESH),

    CASE(mix, 1, 1, 0, 0),
    CASE(mix, 130, 136, 0, DROP | BARE),
    CASE(mix, 67, 33, 12, DROP),
    CASE(mix, 9, 264, 30, BARE),
    CASE(mix, 200, 24, 4, 0),

    CASE(squash, 1031, 0, 0, 0),
    CASE(squash, 8200, 0, 0, STEEP),

    PACKED(1, 1, CAUSAL, 1),
    PACKED(3, 5, CAUSAL, 1, 2, 17, 33),
    PACKED(3, 5, DROP, 1, 2, 17, 33),
    PACKED(2, 32, CAUSAL | DROP, 1, 63, 64, 65),
    PACKED(2, 32, STEEP, 65, 1, 64, 63),
    PACKED(2, 64, CAUSAL | STEEP, 97, 3, 130),
    PACKED(1, 64, DROP, 129, 16),
    PACKED(1, 128, CAUSAL | DROP, 70, 5),
    PACKED(1, 128, 0, 5, 70),
    PACKED(2, 23, CAUSAL | DROP, 211, 96),
    PACKED(1, 200, 0, 31),
    PACKED(1, 64, CAUSAL | DROP, 200),
    PACKED(1, 6, CAUSAL | DROP, 300, 2),
    PACKED(1, 6, 0, 270),
    PACKED(1, 260, CAUSAL, 70),
    PACKED(1, 32, CAUSAL | DROP, 1, 129, 64, 65),
    PACKED(1, 32, STEEP, 130, 1, 63),
    PACKED(1, 64, CAUSAL, 1, 257, 64, 63, 128),
    PACKED(1, 64, STEEP, 65, 1, 129),
    PACKED(2, 64, DROP, 15, 16, 17, 1, 33, 48),
    PACKED(1, 128, CAUSAL | DROP, 129, 1, 64),
    PACKED(1, 128, DROP, 63, 130),
    GROUPED(6, 2, 5, CAUSAL | DROP | APART, 1, 17, 33),
    GROUPED(2, 1, 6, CAUSAL, 300, 2),
    GROUPED(2, 1, 6, APART, 270),
    GROUPED(4, 2, 32, CAUSAL | DROP | APART, 20, 3, 33),
    GROUPED(4, 2, 64, CAUSAL | DROP | APART, 130, 2),
    GROUPED(3, 1, 64, 0, 70),
    GROUPED(2, 1, 128, CAUSAL | APART, 67),

    CASE(decode, 1, 1, 1, 0),
    CASE(decode, 3, 21, 17, 0),
    CASE(decode, 2, 64, 300, 0),
    CASE(decode, 4, 24, 40, APART),

    CASE(loss, 1, 2, 2, 0),
    CASE(loss, 131, 65, 80, 0),
    CASE(loss, 33, 17, 17, STEEP),
    CASE(loss, 5, 1025, 1088, BARE),
    CASE(loss, 3, 50257, 50304, 0),
    CASE(loss, 1, 120001, 120064, 0),

    CASE(sentences, 1, 5, 0, 0),
    CASE(sentences, 2, 33, 0, BARE),
    CASE(sentences, 7, 40, 0, TWINS),
    CASE(sentences, 37, 300, 0, 0),
    CASE(sentences, 150, 16, 0, 0),

    CASE(update, 1, 0, 0, 0),
    CASE(update, 1031, 0, 1, 0),
    CASE(update, 1031, 5000, 1000, 0),
    CASE(update, 70001, 3, 1, 0),
    CASE(update, 20003, 3, 1, BAD_GRADIENT),
    CASE(update, 333, 3, 0, BAD_LOSS | SCALED),
    CASE(update, 4104, 3, 1, SCALED),
    CASE(update, 4104, 3, 1, BAD_GRADIENT | SCALED),

    CASE(muon, 1, 1, 0, 0),
    CASE(muon, 24, 40, 0, 0),
    CASE(muon, 33, 21, 0, BARE),
    CASE(muon, 16, 264, 0, 0),
    CASE(muon, 140, 67, 0, 0),
    CASE(muon, 9, 30, 0, BAD_LOSS),

    CASE(histogram, 1, 0, 0, 0),
    CASE(histogram, 333, 0, 0, BAD_GRADIENT),
    CASE(histogram, 70001, 0, 0, 0),
};

const int check_case_count = sizeof check_cases / sizeof *check_cases;

/* Every kernel: narrow tiles for short sequences, and wide ones, at each head size. Between them
 * they have both masks, dropout and shared keys, on lengths around the tiles' edges. */
static const Case attention_cases[] = {
    PACKED(1, 32, DROP, 1, 15, 33),    PACKED(1, 64, CAUSAL | DROP, 1, 16, 33),
    GROUPED(2, 1, 128, 0, 1, 17),      PACKED(1, 32, CAUSAL, 1, 129),
    PACKED(1, 64, DROP, 63, 65),       GROUPED(2, 1, 64, CAUSAL, 66),
    PACKED(1, 128, CAUSAL | DROP, 66), {0},
};

/* Three tiles, so that each buffer is used again. */
static const Case wgmma_cases[] = {
    PACKED(1, 64, CAUSAL | DROP, 1, 193),
    GROUPED(2, 1, 64, 0, 65),
    PACKED(1, 128, CAUSAL, 129),
    GROUPED(2, 1, 128, DROP, 65),
    {0},
};

static const Case norm_cases[] = {
    CASE(norm, 19, 392, 0, DROP),
    CASE(norm, 19, 768, 0, FRESH),
    CASE(norm, 3, 2048, 0, BARE),
    {0},
};

/* A row that fits in shared memory, and one that does not. */
static const Case loss_cases[] = {
    CASE(loss, 3, 1025, 1088, 0),
    CASE(loss, 1, 120001, 120064, 0),
    {0},
};

/* The library's kernels, and ours, some with more shared memory than a launch gets by default. */
static const Case graph_cases[] = {
    CASE(linear, 40, 32, 48, TANH),
    PACKED(1, 128, CAUSAL, 64),
    CASE(update, 1031, 3, 1, 0),
    {0},
};

/* Each transposition and result type, with and without the bias epilogue. */
static const Case product_cases[] = {
    CASE(linear, 40, 32, 48, 0),
    CASE(linear, 40, 32, 48, BARE | FRESH),
    CASE(linear, 40, 32, 48, OUT_IN | ONTO),
    CASE(linear, 40, 32, 48, OUT_IN | BARE),
    {0},
};

const Case *startup_cases(unsigned kernel) {
    switch (kernel) {
    case PLAIN_PRODUCTS: return product_cases;
    case PLAIN_NORMS: return norm_cases;
    case PLAIN_LOSS: return loss_cases;
    case PLAIN_ATTENTION: return attention_cases;
    case PLAIN_WGMMA: return wgmma_cases;
    default: return graph_cases;
    }
}
