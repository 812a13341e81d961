/* The operation table: everything that a model, an optimizer or a step asks of a device.
 *
 * Memory. An argument struct is read during the call only. Every pointer in it is device memory
 * from `allocate`, which host code reaches only through `upload` and `download`. A `void *` tensor
 * holds the device's compute type (see precision.h); a `float *` is float32 everywhere. Matrices
 * are row-major, and dense unless they have a stride. Outputs never overlap inputs, except where a
 * field says so.
 *
 * Order. Calls join one of four queues, and may run long after they return. Each queue runs in
 * order, and only fences order one queue against another or against the host. Host memory lent to a
 * copy belongs to the device until the host has waited for that copy.
 *
 * Results. Every reduction has a fixed order, so equal inputs give equal bits at any thread count.
 * Outputs are overwritten. With `accumulate`, the gradients of parameters are added to instead.
 *
 * Errors. Operations return nothing, and trust their shapes and indices. A device keeps its first
 * failure, which `finish` and `fence_wait` return until it is closed. */
#pragma once

#include "kernels/precision.h"
#include "kernels/sentence_ops.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For the few formulas that every back end shares: compiled for the host and for a GPU. */
#ifdef __CUDACC__
#define EVERYWHERE static inline __host__ __device__
#else
#define EVERYWHERE static inline
#endif

typedef struct Device Device;

/* A point in a queue, like a CUDA event. One that was never placed counts as reached. */
typedef struct Fence Fence;

/* Operations that were recorded once, to be run many times for the cost of one launch. */
typedef struct Graph Graph;

/* Operations run in the first. Copies of pinned memory, and collectives, overlap them. */
typedef enum { QUEUE_COMPUTE, QUEUE_UPLOAD, QUEUE_DOWNLOAD, QUEUE_COLLECTIVE, QUEUES } Queue;

/* Shapes that every back end must handle, and beyond which none need to. */
enum { MAX_WIDTH = 65536, MAX_HEAD_SIZE = 1024 };

/* dropout.h defines which elements drop. A probability of 0 is no dropout, and needs no keys. */
typedef struct {
    float probability;
    uint32_t site;        /* tells the dropouts of one model apart */
    const uint64_t *keys; /* [rows] */
} Dropout;

typedef enum { ACTIVATION_NONE, ACTIVATION_GELU_TANH, ACTIVATION_GELU_EXACT } Activation;

/* GPT-2 stores a weight as [in, out]; torch.nn.Linear and embedding tables as [out, in]. */
typedef enum { WEIGHT_IN_OUT, WEIGHT_OUT_IN } WeightLayout;

/* out[r] = token_table[tokens[r]] + position_table[positions[r]] + type */
typedef struct {
    int64_t rows, width;
    const int32_t *tokens, *positions; /* [rows] */
    const void *token_table;
    const void *position_table; /* or NULL */
    const void *type;           /* [width], or NULL */
    bool rounded;               /* those three hold the compute type, rather than float32 */
    void *out;                  /* [rows, width] */
} EmbedForward;

/* Always adds, since it touches only the rows of a table that the batch uses. */
typedef struct {
    int64_t rows, width;
    const int32_t *tokens, *positions;
    const void *d_out;
    float *d_token_table;
    float *d_position_table, *d_type; /* either may be NULL */
    int64_t padding_id;               /* the token whose row gets no gradient; or NO_TOKEN */
} EmbedBackward;

enum { NO_TOKEN = -1 };

/* out = activation(in x weight + bias)
 *
 * A gap is the elements between the end of a row and the next, so that `in` and `out` may be some
 * columns of wider matrices. With one there is no bias, activation or `linear`. */
typedef struct {
    int64_t rows, in_width, out_width;
    int64_t in_gap, out_gap;
    WeightLayout layout;
    Activation activation;
    const void *in, *weight;
    const void *bias; /* [out_width], or NULL */
    void *linear;     /* [rows, out_width] before the activation, or NULL to discard it */
    void *out;        /* [rows, out_width] */
    bool add;         /* what `linear`, or else `out`, holds takes the place of the bias */
} LinearForward;

/* `d_out` is the gradient before this layer's own activation. Where `in` came out of an
 * activation, naming it here carries `d_in` back through it while it is still in cache. */
typedef struct {
    int64_t rows, in_width, out_width;
    int64_t in_gap, out_gap; /* as in the forward pass; the gradients have them too */
    WeightLayout layout;
    Activation in_activation;
    const void *in_linear; /* what `in_activation` was applied to */
    const void *in, *weight, *d_out;
    void *d_in;       /* or NULL, with no activation */
    float *d_weight;  /* or NULL */
    float *d_bias;    /* the column sums of `d_out`; or NULL */
    float *d_in_bias; /* with an activation, those of `d_in`, for the layer before; or NULL */
    bool accumulate;
    bool add_to_d_in; /* for an input that was used twice; the sum goes through the activation */
} LinearBackward;

/* values = factor x values */
typedef struct {
    int64_t count;
    float factor;
    void *values;
} Scale;

/* out = silu(gate) x up: the activation of SwiGLU (Shazeer, 2020). */
typedef struct {
    int64_t rows, width;
    const void *gate_up; /* [rows, 2, width] */
    void *out;           /* [rows, width] */
} SwigluForward;

typedef struct {
    int64_t rows, width;
    const void *gate_up, *d_out;
    void *d_gate_up;
} SwigluBackward;

/* RMSNorm (Zhang and Sennrich, 2019) is LayerNorm with the mean taken to be 0, and no bias. */
typedef enum { LAYER_NORM, RMS_NORM } NormKind;

/* In profiles and messages. */
static inline const char *norm_name(NormKind kind, bool backward) {
    if (kind == RMS_NORM) return backward ? "RMSNorm backward" : "RMSNorm";
    return backward ? "LayerNorm backward" : "LayerNorm";
}

/* sum = residual + dropout(branch); out = norm(sum).
 * A pre-norm model carries `sum` on as its residual stream, and a post-norm model `out`. */
typedef struct {
    int64_t rows, width;
    NormKind kind;
    float epsilon;
    Dropout dropout;
    const void *residual; /* or NULL for zero */
    const void *branch;
    const float *gain;
    const float *bias; /* or NULL */
    void *sum;         /* may be `residual` */
    void *out;
    float *statistics; /* [rows, 2]: mean, 1 / standard deviation */
} NormForward;

typedef struct {
    int64_t rows, width;
    NormKind kind;
    Dropout dropout;
    const void *sum;
    const float *statistics, *gain;
    const void *d_out;
    const void *d_sum;      /* from later users of `sum`, or NULL for zero */
    void *d_residual;       /* may be `d_sum` */
    void *d_branch;         /* NULL without dropout, where it would equal `d_residual` */
    float *d_gain, *d_bias; /* either may be NULL */
    float *d_branch_bias;   /* the column sums of the branch's gradient; or NULL */
    bool accumulate;
} NormBackward;

/* out[r] = base[r] + dropout(in[from[r]]): gathers, adds and drops out rows. Where no row is taken
 * twice, the backward pass is the same operation with the inverse map. */
typedef struct {
    int64_t rows, width; /* of `out` */
    int64_t in_gap;      /* the elements of `in` between the end of a row and the next */
    Dropout dropout;
    const int32_t *from; /* [rows], in which -1 is a row of zeros; or NULL for r itself */
    const void *in;      /* may be `out` if there is no `from` */
    const void *base;    /* or NULL for zero; may be `out` */
    void *out;
} GatherAdd;

/* Prepares each head of q and k for attention, in place: RMSNorm where there are gains, and then
 * the rotary embedding (Su et al., 2021), which turns elements i and i + head_size / 2 together. */
typedef struct {
    int64_t rows, heads, kv_heads, head_size; /* the size is even */
    const int32_t *positions;                 /* [rows] */
    const float *rotations; /* [positions, 2, head_size / 2]: cosines, then sines */
    void *qk;               /* [rows, heads + kv_heads, head_size] */
    int64_t stride;         /* the elements from one row to the next */
    float epsilon;
    const float *gains[2]; /* [head_size], of q and of k; or both NULL */
    void *unnormalised;    /* with gains, gets the input, densely; or NULL to discard it */
} Rope;

typedef struct {
    Rope forward;      /* as it was run; its `qk` is not read */
    void *d_qk;        /* replaced; with the stride of `qk` */
    float *d_gains[2]; /* or both NULL */
    bool accumulate;
} RopeBackward;

/* Self-attention within each of the packed sequences. Query head h uses key-value head
 * h / (heads / kv_heads). Rows outside the sequences are left alone. */
typedef struct {
    int64_t rows, sequences, longest, heads, kv_heads, head_size;
    const int32_t *offsets; /* [sequences + 1]: the first row of each; none is empty */
    bool causal;
    Dropout dropout;             /* on the attention weights */
    const void *q;               /* [rows, heads, head_size] */
    const void *k, *v;           /* [rows, kv_heads, head_size] */
    int64_t q_stride, kv_stride; /* the elements from one row to the next */
    void *out;                   /* [rows, heads, head_size] */
    float *log_sum_exp;          /* [heads, rows] */
} Attention;

typedef struct {
    Attention forward; /* as it was run, with its outputs intact */
    const void *d_out;
    void *d_q, *d_k, *d_v; /* with the strides of q, k and v */
    float *scratch;        /* [heads, rows] */
} AttentionBackward;

/* One query attends to `length` rows: one step of decoding from a key-value cache. */
typedef struct {
    int64_t length, heads, kv_heads, head_size;
    const void *q;     /* [heads, head_size] */
    const void *k, *v; /* [length, kv_heads, head_size] */
    int64_t kv_stride;
    void *out; /* [heads, head_size] */
} AttentionDecode;

/* The host sets these before each update. They lie on the device so that a graph can be reused. */
typedef struct {
    double adamw, muon, embedding;
} LearningRates;

enum { LOSS_TERMS = 5 };

/* What a training step decides, kept on the device so that it never waits for the host. */
struct StepState {
    /* Sums of the step under way, which `clip_and_scale` takes and clears. */
    double loss_sum;
    double term_sums[LOSS_TERMS]; /* the parts of the loss, for a model that reports them */
    double gradient_squares;      /* of the parts of the gradient that it is not given */

    float loss_scale; /* gradients are computed times this */
    float loss;
    float gradient_norm;    /* unscaled, before clipping */
    float gradient_factor;  /* unscales and clips */
    int32_t skipped;        /* the loss or the gradient was not finite */
    int32_t overflowed;     /* skipped, but a lower loss scale may cure it */
    int64_t updates;        /* steps not skipped: Adam's count */
    int64_t growth_tracker; /* in a row without a skip, since the loss scale last grew */
    float terms[LOSS_TERMS];
    double loss_total; /* of every step not skipped */
    LearningRates lr;
};

/* The doubles that a StepState starts with, which ranks add up together. */
enum { STEP_SUMS = LOSS_TERMS + 2 };

/* losses[r] = -log softmax(logits[r])[targets[r]]. Given a `state`, it also replaces the logits by
 * the gradient of weight x loss_scale x the loss, with zeros in the padding.
 *
 * A row whose target is negative is ignored, as with PyTorch's ignore_index: whatever its logits
 * hold, its loss is 0 and its gradient is zeros. Other targets must be below `classes`. */
typedef struct {
    int64_t rows, classes, stride; /* stride >= classes */
    const int32_t *targets;
    float weight;
    const StepState *state;
    void *logits;
    float *losses;
} CrossEntropy;

/* *total += weight x the sum of the values */
typedef struct {
    int64_t count;
    double weight;
    const float *values;
    double *total;
} Sum;

/* *total += the sum of the values' squares. The count may be 0, and the values unaligned, though on
 * a GPU their alignment affects the rounding. */
typedef struct {
    int64_t count;
    const float *values;
    double *total;
} SumSquares;

/* Mixes a hash of the bytes into *total. It is the same on every back end (see checksum.h). */
typedef struct {
    size_t bytes;       /* a multiple of 4 */
    const void *memory; /* aligned to 256 bytes */
    uint64_t *total;
} Checksum;

/* Fills in the state from the step's whole gradient: these values, and `gradient_squares`. */
typedef struct {
    int64_t count; /* may be 0 */
    float clip;    /* the largest norm, or 0 for any */
    const float *gradients;
    StepState *state;
    bool dynamic_scale; /* adjust the loss scale, as fp16 needs */
} ClipAndScale;

/* One update as torch.optim.AdamW makes it, at the state's rate, unless the step is skipped. */
typedef struct {
    int64_t count;
    double beta1, beta2, epsilon, weight_decay;
    int64_t missed; /* updates for which these weights were frozen; their count is at least 1 */
    const StepState *state;
    const float *gradients;
    float *weights, *first_moments, *second_moments;
    void *compute_weights; /* gets the new weights in the compute type; or NULL */
    bool embedding;        /* at the embeddings' own rate */
} AdamW;

EVERYWHERE double adamw_rate(const AdamW *op) {
    return op->embedding ? op->state->lr.embedding : op->state->lr.adamw;
}

/* The count that corrects the moments' bias. */
EVERYWHERE int64_t adamw_updates(const AdamW *op) {
    const int64_t updates = op->state->updates - op->missed;
    return updates > 1 ? updates : 1;
}

enum { MUON_MOST_MATRICES = 32 };

typedef struct {
    double lr_factor;
    const float *gradients;
    float *weights, *momenta;
    void *compute_weights; /* as for AdamW */
} MuonMatrix;

/* One update of some matrices of one shape, each as torch.optim.Muon makes it: Nesterov momentum,
 * scaled to a norm of 1 and orthogonalised by muon.h's iteration, in the compute type. It skips as
 * AdamW does. On a GPU, `count` may affect the rounding.
 *
 * weights = (1 - lr x weight_decay) x weights - lr x lr_factor x the orthogonalised momentum */
typedef struct {
    int64_t rows, columns;
    int count; /* from 1 to MUON_MOST_MATRICES */
    float momentum;
    double weight_decay;
    const StepState *state;
    void *scratch; /* [muon_device_scratch(device, rows, columns, count)] */
    MuonMatrix matrices[MUON_MOST_MATRICES];
    /* 0, but for checks: a multiple of 32 makes a GPU cut even a small Gram matrix into strips. */
    int64_t strip_rows;
} Muon;

enum { HISTOGRAM_BINS = 64 };

/* Equal bins from the least value to the greatest, as torch.histc has them. Values that are not
 * finite count in `squares` only; with nothing else, `least` is above `greatest`. */
typedef struct {
    float least, greatest;
    double squares;
    uint64_t counts[HISTOGRAM_BINS];
} Distribution;

typedef struct {
    int64_t count;
    const float *values;
    Distribution *result;
} Histogram;

EVERYWHERE int histogram_bin(float value, float least, float greatest) {
    if (least == greatest) return HISTOGRAM_BINS / 2;
    const int bin = (int)(((double)value - least) * HISTOGRAM_BINS / ((double)greatest - least));
    return bin < HISTOGRAM_BINS ? bin : HISTOGRAM_BINS - 1;
}

/* Rounds float32 to the compute type. */
typedef struct {
    int64_t count;
    const float *from;
    void *to;
} Cast;

/* Elements of an array that every rank has, and the rank that owns them. */
typedef struct {
    int64_t first, count;
    int rank;
} Slice;

/* Names a group of ranks, as NCCL's unique id does. */
typedef struct {
    char bytes[128];
} UniqueId;

/* Between the devices of several processes, which all make the same calls in the same order. The
 * first two return NULL, or what went wrong. The others work in place, in QUEUE_COLLECTIVE. */
typedef struct {
    /* Loads the library. Rank 0 gets the token that all then join with; the rest pass NULL. */
    const char *(*get_unique_id)(Device *device, UniqueId *token);
    const char *(*join)(Device *device, const UniqueId *token, int rank, int ranks);
    void (*sum)(Device *device, double *values, int64_t count);
    /* From rank 0. */
    void (*broadcast)(Device *device, void *memory, size_t bytes);
    /* Rank r's share lies at r x bytes_per_rank. */
    void (*all_gather)(Device *device, void *memory, size_t bytes_per_rank);
    /* Each slice's owner gets the sum of all ranks' values. Slices may be empty, and may not
     * overlap. They are fastest where each rank in turn has one, of equal size and with no gaps. */
    void (*reduce_slices)(Device *device, float *values, const Slice *slices, int64_t count);
    /* Every rank gets each slice from its owner. */
    void (*gather_slices)(Device *device, void *values, size_t element_size, const Slice *slices,
                          int64_t count);

    /* The rest are for a watchdog. Any thread may call them at any time, even after the device has
     * closed, and they never block. They refer to the process's one device that has joined.
     *
     * A host that waits for the device while a collective is outstanding wakes all the time, so its
     * supervisor sees no hang. It returns on NCCL's errors, but the deadline is the watchdog's. */

    /* Twice the collectives that have ended, of which `join` is the first, and one more while any
     * is outstanding. */
    uint64_t (*wait_count)(void);
    /* Whether the GPU is still at the work that comes before that collective. */
    bool (*is_late)(void);
    /* Reads NCCL's asynchronous error. Returns the device's failure if that came from another rank,
     * the network or `abort`, which a restart may cure. NULL for none, or the GPU's own fault. */
    const char *(*failure)(void);
    /* Fails the device, which ends `join` and the waits for it. A thread that is stuck inside NCCL
     * or CUDA stays there, so the watchdog must still be ready to end the process. */
    void (*abort)(const char *why);
} Collectives;

/* For a device on which launching an operation costs the host time. */
typedef struct {
    /* Until `end`, operations are recorded and not run. Copies, fences and waits may not be called.
     * Each operation must have run before with the same shapes, to have nothing to set up. */
    void (*begin)(Device *device);
    /* NULL if recording failed. Then nothing has run, and the device still works, and warns. */
    Graph *(*end)(Device *device);
    /* In QUEUE_COMPUTE, with the arguments and addresses that were recorded. */
    void (*launch)(Device *device, Graph *graph);
    /* Accepts NULL. */
    void (*destroy)(Device *device, Graph *graph);
} Graphs;

/* For a device that runs behind the host, so that the host's clock cannot time it. */
typedef struct {
    /* A fence that records the time at which it is reached. */
    Fence *(*create)(Device *device);
    /* Between two such fences, both of which have been reached. */
    double (*seconds)(Device *device, Fence *from, Fence *to);
} Timers;

/* The operations that each back end implements itself: the field of Ops, and its argument struct.
 * Every back end fills its table from this list, so one that lacks a row does not link. */
#define FOR_EACH_OPERATION(X)                                                                      \
    X(embed_forward, EmbedForward)                                                                 \
    X(embed_backward, EmbedBackward)                                                               \
    X(linear_forward, LinearForward)                                                               \
    X(linear_backward, LinearBackward)                                                             \
    X(scale, Scale)                                                                                \
    X(swiglu_forward, SwigluForward)                                                               \
    X(swiglu_backward, SwigluBackward)                                                             \
    X(norm_forward, NormForward)                                                                   \
    X(norm_backward, NormBackward)                                                                 \
    X(gather_add, GatherAdd)                                                                       \
    X(rope_forward, Rope)                                                                          \
    X(rope_backward, RopeBackward)                                                                 \
    X(attention_forward, Attention)                                                                \
    X(attention_backward, AttentionBackward)                                                       \
    X(attention_decode, AttentionDecode)                                                           \
    X(cross_entropy, CrossEntropy)                                                                 \
    X(sentence_loss, SentenceLoss)                                                                 \
    X(pool_forward, PoolRows)                                                                      \
    X(pool_backward, PoolRowsBackward)                                                             \
    X(activate_forward, ActivateForward)                                                           \
    X(activate_backward, ActivateBackward)                                                         \
    X(unit_forward, UnitForward)                                                                   \
    X(unit_backward, UnitBackward)                                                                 \
    X(contrastive_forward, Contrastive)                                                            \
    X(contrastive_backward, ContrastiveBackward)                                                   \
    X(squared_error, SquaredError)                                                                 \
    X(keep_nearest, KeepNearest)                                                                   \
    X(sum_squares, SumSquares)                                                                     \
    X(checksum, Checksum)                                                                          \
    X(clip_and_scale, ClipAndScale)                                                                \
    X(adamw, AdamW)                                                                                \
    X(muon, Muon)

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared
#define OPERATION_FIELD(name, Type) void (*name)(Device * device, const Type *op);

typedef struct {
    void (*close)(Device *device);

    /* Zeroed and aligned to 256 bytes, or NULL. The caller releases it. Not for use in a step. */
    void *(*allocate)(Device *device, size_t bytes);
    void (*release)(Device *device, void *memory, size_t bytes);
    /* Host memory that copies can overlap; not zeroed. Releasing it waits for the device. */
    void *(*allocate_pinned)(Device *device, size_t bytes);
    void (*release_pinned)(Device *device, void *memory, size_t bytes);
    /* In bytes. Only a GPU has this function. */
    size_t (*free_memory)(Device *device);
    void (*upload)(Device *device, Queue queue, void *to, const void *host, size_t bytes);
    void (*download)(Device *device, Queue queue, void *host, const void *from, size_t bytes);
    /* Waits for every earlier call. Returns NULL, or what went wrong. Not for use inside a step. */
    const char *(*finish)(Device *device);

    Fence *(*fence_create)(Device *device);
    void (*fence_destroy)(Device *device, Fence *fence);
    /* Moves the fence to the present end of the queue. */
    void (*fence_place)(Device *device, Queue queue, Fence *fence);
    /* What joins the queue from now on runs after the fence's present place. */
    void (*fence_follow)(Device *device, Queue queue, Fence *fence);
    /* The host waits for it, from any thread. Returns as `finish` does. */
    const char *(*fence_wait)(Device *device, Fence *fence);

    /* Operations. The first five are the same on every back end in host memory (host_ops.h). */
    void (*clear)(Device *device, void *memory, size_t bytes); /* writes zeros */
    void (*copy)(Device *device, void *to, const void *from, size_t bytes);
    void (*sum)(Device *device, const Sum *op);
    void (*histogram)(Device *device, const Histogram *op);
    void (*cast)(Device *device, const Cast *op);
    FOR_EACH_OPERATION(OPERATION_FIELD)

    /* These are NULL on a CPU. */
    const Collectives *collectives;
    const Graphs *graphs;
    const Timers *timers;
} Ops;

/* Fast kernels that a back end may be told to replace by the plainer ones below them. */
enum {
    PLAIN_PRODUCTS = 1 << 0,  /* no cuBLASLt */
    PLAIN_NORMS = 1 << 1,     /* a norm reads its row again, rather than keep it in registers */
    PLAIN_LOSS = 1 << 2,      /* cross-entropy reads its logits twice */
    PLAIN_ATTENTION = 1 << 3, /* no flash attention of any kind */
    PLAIN_WGMMA = 1 << 4,     /* flash attention keeps to sm_80's instructions */
    PLAIN_GRAPHS = 1 << 5,    /* every kernel is launched by itself */
};

enum { WARNING_SIZE = 1024 };

/* A back end's own state follows this in a larger struct. One thread uses a device at a time. */
struct Device {
    const Ops *ops;
    char name[64];    /* e.g. "cpu avx512"; with the precision and `plain`, decides the results */
    char details[96]; /* a GPU's SM count and library versions, which also affect them */
    Precision precision;
    unsigned precisions; /* a bit for each that it could be opened in */
    size_t element_size;
    int threads;                /* on a CPU */
    bool is_gpu;                /* it has memory of its own, and runs behind the host */
    size_t memory;              /* all of that, in bytes */
    bool integrated;            /* that memory comes out of the host's */
    const char *cpu_setting;    /* for messages: how its user would choose the CPU; or NULL */
    unsigned fast;              /* the PLAIN_ bits of the fast kernels that it has */
    unsigned plain;             /* those of the kernels that are replaced */
    char warning[WARNING_SIZE]; /* for the user, or empty; an operation may add to it */
    /* For profiling, or NULL: called when an operation starts a part that moves this many bytes. */
    void (*on_part)(Device *device, const char *name, double bytes);
    void *listener; /* for `on_part` to use */
};
