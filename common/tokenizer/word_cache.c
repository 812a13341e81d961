#include "common/tokenizer/word_cache.h"

enum { SLOT_BITS = 16, LONGEST_WORD = 15, MOST_IDS = 4 };

/* A word replaces whichever had its slot. */
typedef struct {
    uint64_t key[2];       /* its bytes, and in the last its size; zero in an empty slot */
    int32_t ids[MOST_IDS]; /* ended by -1 if they are fewer */
} Slot;

bool word_cache_prepare(Buffer *cache, Error *error) {
    if (cache->size == 0 && buffer_extend(cache, (sizeof(Slot) << SLOT_BITS) + sizeof(Slot)))
        memset(cache->data, 0, cache->size);
    return buffer_check(cache, error);
}

/* Up to eight bytes as a number, in two loads that may overlap. */
static inline uint64_t load(const char *data, size_t size) {
    uint32_t low, high;
    if (size == 0) return 0;
    if (size < sizeof low)
        return (uint64_t)(uint8_t)data[0] | (uint64_t)(uint8_t)data[size / 2] << 8 |
               (uint64_t)(uint8_t)data[size - 1] << 16;
    memcpy(&low, data, sizeof low);
    memcpy(&high, data + size - sizeof high, sizeof high);
    return low | (uint64_t)high << 8 * (size - sizeof high);
}

bool word_cache_encode(const void *context, Encoding *e, Bytes word) {
    const CachedModel *m = context;
    if (word.size > LONGEST_WORD) return m->encode(m->model, e, word);
    const size_t head = word.size < 8 ? word.size : 8;
    const uint64_t key[2] = {load(word.data, head),
                             load(word.data + head, word.size - head) | (uint64_t)word.size << 56};
    const uint64_t hash = (key[0] ^ key[1] * 0xc2b2ae3d27d4eb4fU) * 0x9e3779b97f4a7c15U;
    /* Aligned, so that each lies in one cache line. */
    Slot *slot = (Slot *)(void *)(m->cache->data + (0 - (uintptr_t)m->cache->data) % sizeof *slot) +
                 (hash >> (64 - SLOT_BITS));
    Buffer *ids = e->ids;
    if (slot->key[0] == key[0] && slot->key[1] == key[1]) {
        void *end = buffer_extend(ids, sizeof slot->ids);
        if (!end) return FAIL_MEMORY(e->error);
        memcpy(end, slot->ids, sizeof slot->ids);
        for (int i = 0; i < MOST_IDS; i++) ids->size -= slot->ids[i] < 0 ? sizeof *slot->ids : 0;
        return true;
    }
    const size_t start = ids->size;
    const int64_t unknown = e->unknown;
    if (!m->encode(m->model, e, word)) return false;
    if (ids->size == start || ids->size - start > sizeof slot->ids || e->unknown != unknown ||
        ids->failed)
        return true;
    *slot = (Slot){.key = {key[0], key[1]}, .ids = {-1, -1, -1, -1}};
    memcpy(slot->ids, ids->data + start, ids->size - start);
    return true;
}
