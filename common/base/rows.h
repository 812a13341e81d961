/* A growing array of byte strings, such as the lines of a file or the ids of sentences. It owns
 * copies of them, and a row lasts until the next append. rows_check reports a failed allocation. */
#pragma once

#include "common/base/buffer.h"

/* Starts as {0}. */
typedef struct {
    Buffer data, ends;
} Rows;

static inline size_t rows_count(const Rows *rows) {
    return rows->ends.size / sizeof(size_t);
}

static inline Bytes rows_at(const Rows *rows, size_t index) {
    const size_t *ends = (const void *)rows->ends.data, start = index > 0 ? ends[index - 1] : 0;
    return (Bytes){buffer_text(&rows->data) + start, ends[index] - start};
}

/* Makes a row of what has been appended to `data` since the last. */
static inline void rows_end(Rows *rows) {
    buffer_append(&rows->ends, &rows->data.size, sizeof rows->data.size);
}

static inline void rows_add(Rows *rows, Bytes row) {
    buffer_append(&rows->data, row.data, row.size);
    rows_end(rows);
}

static inline bool rows_check(const Rows *rows, Error *error) {
    return (!rows->data.failed && !rows->ends.failed) || FAIL_MEMORY(error);
}

static inline void rows_clear(Rows *rows) {
    buffer_clear(&rows->data);
    buffer_clear(&rows->ends);
}

static inline void rows_free(Rows *rows) {
    buffer_free(&rows->data);
    buffer_free(&rows->ends);
}
