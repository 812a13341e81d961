/* A model's parameters: named tensors within one flat array. The gradients and the optimizer's
 * moments are further arrays with the same layout, so a step treats all tensors in a few passes.
 *
 * Add every tensor to a Layout, then call layout_finish, which gives each its offset. The layout
 * owns the tensors, and their addresses last until layout_destroy. */
#pragma once

#include "common/nn/arena.h"

enum { MOST_MODULES = 4 }; /* after an encoder's pooling */

/* Which of a checkpoint's files holds a tensor. */
typedef enum {
    PART_MODEL,
    PART_HEAD,
    PART_ADAPTER,
    PART_MODULES, /* for each place after the pooling, a dense layer's and a LayerNorm's */
    PARTS = PART_MODULES + 2 * MOST_MODULES
} Part;

typedef struct Tensor {
    char name[80]; /* as in a Hugging Face checkpoint, after its file's folder and / if any */
    /* A module that shares it, under whose name alone it may be stored; or NULL. */
    const char *tied_module;
    int64_t rows, columns; /* a vector has 0 rows */
    int64_t fan_out;       /* for the weight of a linear layer within a block; otherwise 0 */
    int64_t padded;        /* zeros follow it up to this many elements */
    Part part;
    bool trainable;  /* otherwise it has no gradient and no optimizer state */
    bool decays;     /* weight decay applies */
    bool embedding;  /* a table of input embeddings, for train.embedding_lr */
    bool fused;      /* it starts where the like tensor before it ends, to make one layer of both */
    float mean, std; /* of its initial values */
    bool uniform;    /* those are uniform, rather than normal */

    int64_t offset, count; /* in elements; set by the layout */
    struct Tensor *next;   /* in the order of adding */
} Tensor;

enum { LAYOUT_ALIGNMENT = 128 }; /* elements, so 256 bytes in any type */

/* The array holds the tensors that decay, the other trainable ones, the frozen vectors and then the
 * frozen matrices. Padding between tensors is zero, and stays so. Starts as {0}. */
typedef struct {
    Tensor *first, *last;
    int count;
    bool failed;
    int64_t parameters, frozen; /* that are trainable, and that layout_freeze took from those */
    int64_t decay_end, trainable_end, vectors_end, length; /* where each of the groups ends */
    int64_t head_matrices, head_vectors; /* where PART_HEAD starts, last in the first two */
    int64_t embeddings_end;              /* of the last trainable one, or 0 */
} Layout;

/* With its padding. */
static inline int64_t tensor_end(const Tensor *t) {
    const int64_t end = t->offset + (t->padded > t->count ? t->padded : t->count);
    return (end + LAYOUT_ALIGNMENT - 1) / LAYOUT_ALIGNMENT * LAYOUT_ALIGNMENT;
}

/* Running out of memory is remembered for layout_finish, so the result is never NULL. */
PRINTF_LIKE(3) const Tensor *layout_add(Layout *layout, Tensor tensor, const char *name, ...);
bool layout_finish(Layout *layout, Error *error);
void layout_destroy(Layout *layout);

/* Before the layout is finished: no tensor of PART_MODEL is to be trained. */
void layout_freeze(Layout *layout);

/* Whether a checkpoint holds this part. A frozen model stays where it came from. */
bool layout_saves(const Layout *layout, Part part);

/* All that a checkpoint holds lies before this. */
static inline int64_t layout_saved_end(const Layout *layout) {
    return layout->frozen > 0 ? layout->trainable_end : layout->length;
}

/* A run of a Layout's array that one rank holds: `count` elements from `first` on, which lie at
 * `at` in the rank's own packed array. It may cut through tensors and padding. A list of them is in
 * rising order, and none overlap. */
typedef struct {
    int64_t first, count, at;
} Share;

/* The arrays of a Layout, on one device. The model's arena owns them. */
typedef struct {
    Device *device;
    float *weights;        /* from `float_first` to before `float_end` */
    void *compute_weights; /* the weights in the compute type; NULL where that is float32 */
    int64_t float_first, float_end; /* passes read any other tensor in the compute type */
    /* With several ranks and a narrower compute type, the float32 weights of the trainable matrices
     * that this rank updates, laid out as its moments are; otherwise NULL. To be loaded or saved,
     * those matrices are put together in `gradients`, which is free between steps. */
    float *masters;
    float *gradients; /* of the trainable tensors; NULL unless training */
    bool accumulate;  /* a backward pass adds to the gradients; a step's first writes them */
    bool head_only;   /* in this step, no other part gets a gradient or an update */
    /* Where set, it is told once a backward pass has the final gradient of every decayed tensor
     * from this offset on, so that ranks can sum those while the pass goes on. */
    void (*on_gradients)(void *listener, int64_t offset);
    /* Where set, it is called before a forward pass reads the decayed tensors up to this offset, so
     * that ranks can gather the later ones while the pass goes on. */
    void (*before_weights)(void *listener, int64_t end);
    void *listener;
} Parameters;

static inline bool only_rounded(const Parameters *p, const Tensor *tensor) {
    return tensor->offset < p->float_first || tensor->offset >= p->float_end;
}

static inline bool among_masters(const Parameters *p, int64_t offset) {
    return p->masters && offset < p->float_first;
}

/* These are NULL for a tensor that is NULL. */
static inline float *weights_of(const Parameters *p, const Tensor *tensor) {
    if (tensor && among_masters(p, tensor->offset)) return p->gradients + tensor->offset;
    return tensor ? p->weights + (tensor->offset - p->float_first) : NULL;
}

static inline void *compute_weights_at(const Parameters *p, int64_t offset) {
    return p->compute_weights ? element_at(p->device, p->compute_weights, offset) : NULL;
}

/* In the compute type. */
static inline void *operand_of(const Parameters *p, const Tensor *tensor) {
    return p->compute_weights && tensor ? compute_weights_at(p, tensor->offset)
                                        : weights_of(p, tensor);
}

static inline bool trains_now(const Parameters *p, const Tensor *tensor) {
    return tensor->trainable && (!p->head_only || tensor->part == PART_HEAD);
}

/* NULL for a frozen one too. */
static inline float *gradients_of(const Parameters *p, const Tensor *tensor) {
    return tensor && trains_now(p, tensor) ? p->gradients + tensor->offset : NULL;
}

/* Sets `count` of a tensor's weights, and waits for that. `spare` has room for them as rounded. */
bool parameters_upload(const Parameters *p, const Tensor *tensor, int64_t first, int64_t count,
                       const float *values, void *spare, Error *error);

/* Gives a tensor its initial values: a pure function of the seed and its name. */
bool parameters_initialise(const Parameters *p, const Tensor *tensor, uint64_t seed, Error *error);

/* Brings `compute_weights` up to date after weights were loaded. The optimizer keeps it so. */
void parameters_cast(const Parameters *p);
