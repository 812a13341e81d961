#include "common/base/spreadsheet.h"

#include "common/base/text.h"

bool starts_as_formula(Bytes text) {
    const Bytes shown = text_trim(text);
    return bytes_start_with(text, "\t") ||
           (shown.size > 0 && *shown.data && strchr("=+-@", *shown.data));
}

bool needs_reversible_guard(Bytes text) {
    while (bytes_start_with(text, "'")) text = bytes_after(text, 1);
    return starts_as_formula(text);
}

Bytes cell_unguarded(Bytes cell) {
    return bytes_start_with(cell, "'") && needs_reversible_guard(cell) ? bytes_after(cell, 1)
                                                                       : cell;
}

void cell_append(Buffer *out, Bytes text, bool guarded, bool quoted) {
    if (quoted) buffer_append(out, "\"", 1);
    if (guarded) buffer_append(out, "'", 1);
    for (const char *quote; quoted && (quote = memchr(text.data, '"', text.size));) {
        const size_t size = (size_t)(quote - text.data) + 1;
        buffer_append(out, text.data, size);
        buffer_append(out, "\"", 1);
        text = bytes_after(text, size);
    }
    buffer_append(out, text.data, text.size);
    if (quoted) buffer_append(out, "\"", 1);
}
