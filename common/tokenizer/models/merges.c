#include "common/tokenizer/models/merges.h"

#include <stdlib.h>

bool merges_create(Merges *m, size_t count, Error *error) {
    for (m->mask = 1; m->mask < 2 * count;) m->mask = 2 * m->mask + 1;
    m->slots = calloc(m->mask + 1, sizeof *m->slots);
    return m->slots || FAIL_MEMORY(error);
}

void merges_destroy(Merges *m) {
    free(m->slots);
}

static Merge *slot_of(const Merges *m, int32_t left, int32_t right) {
    const uint64_t key = (uint64_t)left << 32 | (uint32_t)right;
    for (size_t at = key * 0x9e3779b97f4a7c15U >> 32;; at++) {
        Merge *slot = &m->slots[at & m->mask];
        if (slot->rank == 0 || (slot->left == left && slot->right == right)) return slot;
    }
}

void merges_add(Merges *m, Merge merge) {
    *slot_of(m, merge.left, merge.right) = merge;
}

/* The word is a linked list, and a heap holds rank x 2^32 + place for each pair that could merge.
 * An entry that a later merge has outdated is passed over when it comes up. */
typedef struct {
    int32_t id, previous, next; /* the id is -1 once merged into the symbol before */
} Symbol;

typedef struct {
    const Merges *merges;
    Symbol *symbols;
    int32_t length;
    uint64_t *heap;
    size_t heap_size;
} Word;

static const Merge *merge_at(const Word *w, int32_t place) {
    if (place < 0 || w->symbols[place].id < 0 || w->symbols[place].next == w->length) return NULL;
    const Merge *merge =
        slot_of(w->merges, w->symbols[place].id, w->symbols[w->symbols[place].next].id);
    return merge->rank > 0 ? merge : NULL;
}

static void push_candidate(Word *w, int32_t place) {
    const Merge *merge = merge_at(w, place);
    if (!merge) return;
    const uint64_t entry = (uint64_t)merge->rank << 32 | (uint32_t)place;
    size_t at = w->heap_size++;
    for (; at > 0 && w->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        w->heap[at] = w->heap[(at - 1) / 2];
    w->heap[at] = entry;
}

static uint64_t pop_candidate(Word *w) {
    const uint64_t first = w->heap[0], last = w->heap[--w->heap_size];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < w->heap_size; at = child) {
        child += child + 1 < w->heap_size && w->heap[child + 1] < w->heap[child];
        if (w->heap[child] >= last) break;
        w->heap[at] = w->heap[child];
    }
    w->heap[at] = last;
    return first;
}

void merges_apply(const Merges *merges, Buffer *ids, size_t start, Buffer *scratch) {
    const size_t length = (ids->size - start) / sizeof(int32_t);
    if (length < 2) return;
    /* Each merge takes one entry and adds at most two. */
    buffer_clear(scratch);
    uint64_t *heap = buffer_extend(scratch, length * (2 * sizeof *heap + sizeof(Symbol)));
    ids->failed |= !heap;
    if (!heap) return;
    int32_t *word = (void *)(ids->data + start);
    Word w = {.merges = merges,
              .symbols = (Symbol *)(heap + 2 * length),
              .length = (int32_t)length,
              .heap = heap};
    for (int32_t i = 0; i < w.length; i++)
        w.symbols[i] = (Symbol){.id = word[i], .previous = i - 1, .next = i + 1};
    for (int32_t i = 0; i < w.length; i++) push_candidate(&w, i);

    while (w.heap_size > 0) {
        const uint64_t entry = pop_candidate(&w);
        const int32_t place = (int32_t)(uint32_t)entry;
        const Merge *merge = merge_at(&w, place);
        if (!merge || (uint64_t)merge->rank != entry >> 32) continue;
        Symbol *left = &w.symbols[place], *right = &w.symbols[left->next];
        *left = (Symbol){.id = merge->merged, .previous = left->previous, .next = right->next};
        right->id = -1;
        if (left->next < w.length) w.symbols[left->next].previous = place;
        push_candidate(&w, left->previous);
        push_candidate(&w, place);
    }
    size_t count = 0;
    for (int32_t i = 0; i < w.length; i = w.symbols[i].next) word[count++] = w.symbols[i].id;
    ids->size = start + count * sizeof *word;
}
