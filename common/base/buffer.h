/* Byte strings. Bytes is a borrowed view, with no NUL at its end. A Buffer owns its memory and
 * grows, so a view of it lasts only until the next append. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>
#include <string.h>

typedef struct {
    const char *data;
    size_t size;
} Bytes;

static inline Bytes bytes_of(const char *text) {
    return (Bytes){text, strlen(text)};
}

static inline bool bytes_equal(Bytes bytes, const char *text) {
    return bytes.size == strlen(text) && (bytes.size == 0 || !memcmp(bytes.data, text, bytes.size));
}

static inline bool bytes_same(Bytes a, Bytes b) {
    return a.size == b.size && (a.size == 0 || !memcmp(a.data, b.data, a.size));
}

static inline bool bytes_start_with(Bytes bytes, const char *text) {
    return bytes.size >= strlen(text) && bytes_equal((Bytes){bytes.data, strlen(text)}, text);
}

static inline Bytes bytes_after(Bytes bytes, size_t size) {
    return (Bytes){bytes.data + size, bytes.size - size};
}

/* Starts as {0}. Running out of memory is remembered, so one check after many appends is enough. */
typedef struct {
    char *data; /* followed by a NUL */
    size_t size, capacity;
    bool failed;
} Buffer;

/* Returns `size` new bytes at the end for the caller to fill, or NULL. */
void *buffer_extend(Buffer *buffer, size_t size);
void buffer_append(Buffer *buffer, const void *data, size_t size);
PRINTF_LIKE(2) void buffer_printf(Buffer *buffer, const char *format, ...);

/* Fails if memory has run out. */
static inline bool buffer_check(const Buffer *buffer, Error *error) {
    return !buffer->failed || FAIL_MEMORY(error);
}

/* Empties the buffer, keeping its memory. */
void buffer_clear(Buffer *buffer);
void buffer_free(Buffer *buffer);

static inline const char *buffer_text(const Buffer *buffer) {
    return buffer->data ? buffer->data : "";
}

static inline Bytes buffer_bytes(const Buffer *buffer) {
    return (Bytes){buffer_text(buffer), buffer->size};
}
