#include "common/tokenizer/trie.h"

#include <stdlib.h>

/* The sorted entries that pass through a node. */
typedef struct {
    uint32_t first, end, depth;
} Span;

static int by_key(const void *a, const void *b) {
    const TrieEntry *x = a, *y = b;
    const int order =
        memcmp(x->key.data, y->key.data, x->key.size < y->key.size ? x->key.size : y->key.size);
    if (order != 0) return order;
    return x->key.size != y->key.size ? (x->key.size > y->key.size ? 1 : -1) : x->value - y->value;
}

/* Nodes are made breadth first, so that each one's children follow one another. */
bool trie_build(Trie *trie, Buffer *list, Error *error) {
    TrieEntry *entries = (void *)list->data;
    const uint32_t count = (uint32_t)(list->size / sizeof *entries);
    if (count > 0) qsort(entries, count, sizeof *entries, by_key);
    SCOPED(buffer_free) Buffer spans = {0};
    buffer_append(&spans, &(Span){.end = count}, sizeof(Span));
    buffer_append(&trie->labels, "", 1);
    for (size_t i = 0; i < spans.size / sizeof(Span); i++) {
        Span span = ((const Span *)(void *)spans.data)[i];
        TrieNode node = {.children = (uint32_t)trie->labels.size, .value = -1};
        while (span.first < span.end && entries[span.first].key.size == span.depth)
            node.value = entries[span.first++].value;
        for (uint32_t end; span.first < span.end; span.first = end, node.child_count++) {
            const char byte = entries[span.first].key.data[span.depth];
            for (end = span.first; end < span.end && entries[end].key.data[span.depth] == byte;)
                end++;
            if (i == 0) trie->first_nodes[(unsigned char)byte] = (uint32_t)trie->labels.size;
            buffer_append(&trie->labels, &byte, 1);
            buffer_append(&spans, &(Span){.first = span.first, .end = end, .depth = span.depth + 1},
                          sizeof(Span));
        }
        buffer_append(&trie->nodes, &node, sizeof node);
    }
    return buffer_check(list, error) && buffer_check(&spans, error) &&
           buffer_check(&trie->nodes, error) && buffer_check(&trie->labels, error);
}

void trie_free(Trie *trie) {
    buffer_free(&trie->nodes);
    buffer_free(&trie->labels);
}

size_t trie_longest(const Trie *trie, uint32_t node, Bytes text, int32_t *value) {
    size_t longest = 0;
    for (size_t i = 0; i < text.size && (node = trie_step(trie, node, text.data[i])); i++) {
        if (trie_node(trie, node)->value < 0) continue;
        *value = trie_node(trie, node)->value;
        longest = i + 1;
    }
    return longest;
}
