/* A byte trie that is built once, and finds the keys with which a text begins. */
#pragma once

#include "common/base/buffer.h"

typedef struct {
    Bytes key;
    int32_t value; /* 0 or more */
} TrieEntry;

typedef struct {
    uint32_t children, child_count; /* a node's children lie side by side */
    int32_t value;                  /* or -1 */
} TrieNode;

/* Freeing is safe on {0}. Node 0 is the root. */
typedef struct {
    Buffer nodes, labels; /* a label is the byte that leads to its node */
    uint32_t first_nodes[256];
} Trie;

/* From a Buffer of entries, which it sorts. Of equal keys, the highest value stays. */
bool trie_build(Trie *trie, Buffer *entries, Error *error);
void trie_free(Trie *trie);

static inline const TrieNode *trie_node(const Trie *trie, uint32_t node) {
    return (const TrieNode *)(const void *)trie->nodes.data + node;
}

/* The node that a byte leads to, or 0. */
static inline uint32_t trie_step(const Trie *trie, uint32_t node, char byte) {
    if (node == 0) return trie->first_nodes[(unsigned char)byte];
    const TrieNode *from = trie_node(trie, node);
    const char *label = memchr(trie->labels.data + from->children, byte, from->child_count);
    return label ? (uint32_t)(label - trie->labels.data) : 0;
}

/* The size of the longest match on the way from a node, with its value; or 0. */
size_t trie_longest(const Trie *trie, uint32_t node, Bytes text, int32_t *value);
