#include "common/tokenizer/training/merge_search.h"

#define ITEMS(Type, buffer) ((Type *)(void *)(buffer).data)
#define COUNT(Type, buffer) ((buffer).size / sizeof(Type))

typedef struct {
    uint32_t start, length;
    int64_t count;
} Word;

typedef struct {
    uint64_t key; /* its two ids */
    int64_t count;
    uint32_t places; /* index + 1 of the first, or 0 */
    bool grown;
} Pair;

typedef struct {
    uint32_t word, next;
} Place;

/* A count may have fallen since it was pushed, which is found out when it comes to the top. */
typedef struct {
    int64_t count;
    uint64_t key;
} Candidate;

static uint64_t key_of(int32_t left, int32_t right) {
    return (uint64_t)left << 32 | (uint32_t)right;
}

static bool has_failed(const MergeSearch *s) {
    return s->symbols.failed || s->words.failed || s->pairs.failed || s->slots.failed ||
           s->places.failed || s->heap.failed || s->grown.failed;
}

static uint32_t *slot_of(const MergeSearch *s, uint64_t key) {
    const size_t mask = COUNT(uint32_t, s->slots) - 1;
    for (size_t at = key * 0x9e3779b97f4a7c15U >> 32;; at++) {
        uint32_t *slot = ITEMS(uint32_t, s->slots) + (at & mask);
        if (!*slot || ITEMS(Pair, s->pairs)[*slot - 1].key == key) return slot;
    }
}

/* Adds it if it is new. NULL without memory. */
static Pair *pair_of(MergeSearch *s, uint64_t key) {
    enum { FIRST_SIZE = 1 << 16 };
    const uint32_t count = (uint32_t)COUNT(Pair, s->pairs);
    if (2 * (size_t)count >= COUNT(uint32_t, s->slots)) {
        if (!buffer_extend(&s->slots, s->slots.size > 0 ? s->slots.size : FIRST_SIZE)) return NULL;
        memset(s->slots.data, 0, s->slots.size);
        for (uint32_t i = 0; i < count; i++) *slot_of(s, ITEMS(Pair, s->pairs)[i].key) = i + 1;
    }
    uint32_t *slot = slot_of(s, key);
    if (!*slot) buffer_append(&s->pairs, &(Pair){.key = key}, sizeof(Pair));
    if (s->pairs.failed) return NULL;
    if (!*slot) *slot = count + 1;
    return ITEMS(Pair, s->pairs) + *slot - 1;
}

static void add_occurrence(MergeSearch *s, uint64_t key, uint32_t word) {
    Pair *pair = pair_of(s, key);
    if (!pair) return;
    pair->count += ITEMS(Word, s->words)[word].count;
    if (!pair->grown) buffer_append(&s->grown, &key, sizeof key);
    pair->grown = true;
    if (pair->places && ITEMS(Place, s->places)[pair->places - 1].word == word) return;
    if (!s->free_places && !buffer_extend(&s->places, sizeof(Place))) return;
    const uint32_t place = s->free_places ? s->free_places : (uint32_t)COUNT(Place, s->places);
    if (s->free_places) s->free_places = ITEMS(Place, s->places)[place - 1].next;
    ITEMS(Place, s->places)[place - 1] = (Place){.word = word, .next = pair->places};
    pair->places = place;
}

static void remove_occurrence(MergeSearch *s, uint64_t key, uint32_t word) {
    Pair *pair = pair_of(s, key);
    if (pair) pair->count -= ITEMS(Word, s->words)[word].count;
}

static bool goes_before(Candidate a, Candidate b) {
    return a.count != b.count ? a.count > b.count : a.key < b.key;
}

static void push(MergeSearch *s, const Pair *pair) {
    const Candidate candidate = {.count = pair->count, .key = pair->key};
    if (pair->count <= 0 || !buffer_extend(&s->heap, sizeof candidate)) return;
    Candidate *heap = ITEMS(Candidate, s->heap);
    size_t at = COUNT(Candidate, s->heap) - 1;
    for (; at > 0 && goes_before(candidate, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = candidate;
}

static Candidate pop(MergeSearch *s) {
    Candidate *heap = ITEMS(Candidate, s->heap);
    s->heap.size -= sizeof *heap;
    const size_t count = COUNT(Candidate, s->heap);
    const Candidate first = heap[0], last = heap[count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && goes_before(heap[child + 1], heap[child]);
        if (!goes_before(heap[child], last)) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static bool push_grown(MergeSearch *s, Error *error) {
    for (size_t i = 0; !has_failed(s) && i < COUNT(uint64_t, s->grown); i++) {
        Pair *pair = ITEMS(Pair, s->pairs) + *slot_of(s, ITEMS(uint64_t, s->grown)[i]) - 1;
        pair->grown = false;
        push(s, pair);
    }
    s->grown.size = 0;
    return !has_failed(s) || FAIL_MEMORY(error);
}

bool merge_search_start(MergeSearch *s, const WordCounts *words, const int32_t byte_ids[256],
                        Error *error) {
    for (uint32_t i = 0; i < rows_count(&words->words); i++) {
        const Bytes text = rows_at(&words->words, i);
        const Word word = {.start = (uint32_t)COUNT(int32_t, s->symbols),
                           .length = (uint32_t)text.size,
                           .count = word_count_at(words, i)};
        buffer_append(&s->words, &word, sizeof word);
        int32_t *ids = buffer_extend(&s->symbols, text.size * sizeof *ids);
        if (has_failed(s)) break;
        for (size_t k = 0; k < text.size; k++) ids[k] = byte_ids[(unsigned char)text.data[k]];
        for (size_t k = 1; k < text.size; k++) add_occurrence(s, key_of(ids[k - 1], ids[k]), i);
    }
    return push_grown(s, error);
}

void merge_search_free(MergeSearch *s) {
    Buffer *const all[] = {&s->symbols, &s->words, &s->pairs, &s->slots,
                           &s->places,  &s->heap,  &s->grown};
    for (size_t i = 0; i < LENGTH(all); i++) buffer_free(all[i]);
}

bool merge_search_best(MergeSearch *s, int32_t ids[2]) {
    while (s->heap.size > 0) {
        const Candidate top = pop(s);
        const Pair *pair = ITEMS(Pair, s->pairs) + *slot_of(s, top.key) - 1;
        ids[0] = (int32_t)(top.key >> 32);
        ids[1] = (int32_t)(uint32_t)top.key;
        if (pair->count == top.count) return true;
        push(s, pair);
    }
    return false;
}

/* The word may no longer have the pair. */
static void merge_in_word(MergeSearch *s, uint32_t index, const int32_t pair[2], int32_t merged) {
    Word *word = ITEMS(Word, s->words) + index;
    int32_t *ids = ITEMS(int32_t, s->symbols) + word->start;
    uint32_t length = 0;
    for (uint32_t at = 0; at < word->length; at++) {
        const bool matches = at + 1 < word->length && ids[at] == pair[0] && ids[at + 1] == pair[1];
        if (matches && length > 0) {
            remove_occurrence(s, key_of(ids[length - 1], pair[0]), index);
            add_occurrence(s, key_of(ids[length - 1], merged), index);
        }
        if (matches && at + 2 < word->length) {
            remove_occurrence(s, key_of(pair[1], ids[at + 2]), index);
            add_occurrence(s, key_of(merged, ids[at + 2]), index);
        }
        ids[length++] = matches ? merged : ids[at];
        at += matches;
    }
    word->length = length;
}

bool merge_search_apply(MergeSearch *s, const int32_t ids[2], int32_t merged, Error *error) {
    const uint32_t index = *slot_of(s, key_of(ids[0], ids[1])) - 1;
    for (uint32_t place = ITEMS(Pair, s->pairs)[index].places; place;) {
        const Place taken = ITEMS(Place, s->places)[place - 1];
        ITEMS(Place, s->places)[place - 1].next = s->free_places;
        s->free_places = place;
        merge_in_word(s, taken.word, ids, merged);
        place = taken.next;
    }
    ITEMS(Pair, s->pairs)[index] = (Pair){.key = key_of(ids[0], ids[1])};
    return push_grown(s, error);
}
