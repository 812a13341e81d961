/* Finds the pairs that share a sentence, on either side, by union-find. The sentences' hashes lie
 * in an unnamed file, and memory holds only the candidates' groups. A node lasts until the next
 * reset. Stored runs depend on every value. */
#pragma once

#include "common/base/progress_bar.h"
#include "common/data/stores/pair_held.h"
#include "common/data/stores/token_spool.h"

/* Pairs that are read once, from the first to the last. */
typedef struct {
    void *context;
    bool (*read)(void *context, int64_t index, Bytes sides[SIDES], Error *error);
    Framing framing;
} PairStream;

enum { MOST_NODES = 1 << 20 };

/* A sentence. Connected ones form a group, which its root describes. */
typedef struct {
    uint64_t hash;
    int64_t pairs;
    int32_t parent, sentences;
    int32_t rank; /* in the order of choice, from 1; 0 if it is not chosen */
    bool too_large, grew;
} Node;

typedef struct {
    TokenSpool hashes;
    int64_t pairs, largest_group;
    ProgressBar progress_bar;
    Node *nodes;
    int32_t count;
    int32_t *slots; /* a hash table of the nodes' numbers, from 1 */
    size_t slot_count;
} PairGraph;

/* Sentences are compared as cut to `longest` ids. */
bool pair_graph_open(PairGraph *graph, PairStream stream, int64_t pairs, int64_t longest,
                     const char *near, Error *error);
void pair_graph_close(PairGraph *graph);

/* Forgets every node, and makes room for this many. */
bool pair_graph_reset(PairGraph *graph, int64_t capacity, Error *error);

/* Finds or adds the nodes of a pair's sentences, and joins their groups. */
bool pair_graph_add(PairGraph *graph, int64_t pair, Node *nodes[SIDES], Error *error);

Node *pair_graph_root(const PairGraph *graph, Node *node);

/* Completes each group and counts its pairs, or finds it `too_large`: of over `largest` pairs, or
 * too long a chain to follow. Needs room for `largest` + 2 nodes for each pair that was added. */
bool pair_graph_grow(PairGraph *graph, int64_t largest, Error *error);

typedef struct {
    int64_t index;
    const uint64_t *hashes; /* of each side */
    Node *nodes[SIDES];     /* one may be NULL */
} VisitedPair;

/* Visits, in order, each pair of which a sentence has a node. */
typedef void PairVisit(void *context, const VisitedPair *pair);
bool pair_graph_scan(PairGraph *graph, PairVisit *visit, void *context, Error *error);
