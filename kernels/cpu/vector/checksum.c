#include "kernels/checksum.h"
#include "kernels/cpu/vector/operations.h"

#include <string.h>

/* In words: the least work for a task. */
enum { CHUNK = 8192, MOST_CHUNKS = 1024 };

typedef struct {
    const char *memory;
    uint64_t *partials; /* one for each chunk */
} Words;

static void hash_chunk(const void *argument, Chunk chunk) {
    const Words *words = argument;
    uint64_t sum = 0;
    for (int64_t i = chunk.first; i < chunk.end; i++) {
        uint64_t word;
        memcpy(&word, words->memory + (size_t)i * sizeof word, sizeof word);
        sum += checksum_term(word, i);
    }
    words->partials[chunk.index] = sum;
}

void ISA(checksum)(Device *device, const Checksum *op) {
    const int64_t count = checksum_words(op), size = CHUNK + count / MOST_CHUNKS;
    const Words words = {.memory = op->memory, .partials = ((Cpu *)device)->partials};
    if (count > 0) cpu_run(device, count, size, hash_chunk, &words);
    uint64_t sum = 0;
    for (int64_t i = 0; i < divide_up(count, size); i++) sum += words.partials[i];
    checksum_finish(op, sum);
}
