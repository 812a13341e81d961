#include "loader/parquet/values.h"

#include <inttypes.h>

static void append_text(Buffer *out, const char *text) {
    buffer_append(out, text, strlen(text));
}

/* Jansson's writer would take longer than DuckDB's reading. */
static void append_string(Buffer *out, Bytes text) {
    append_text(out, "\"");
    for (size_t at = 0, start = 0; at <= text.size; start = ++at) {
        while (at < text.size && (unsigned char)text.data[at] >= ' ' && text.data[at] != '"' &&
               text.data[at] != '\\')
            at++;
        buffer_append(out, text.data + start, at - start);
        if (at == text.size) break;
        const char byte = text.data[at];
        if (byte == '\n' || byte >= ' ')
            buffer_append(out, (char[]){'\\', (char)(byte == '\n' ? 'n' : byte)}, 2);
        else
            buffer_printf(out, "\\u%04x", (unsigned)byte);
    }
    append_text(out, "\"");
}

void append_key(Buffer *out, Bytes key, uint64_t index) {
    if (index > 0) append_text(out, ",");
    append_string(out, key);
    append_text(out, ":");
}

static int type_of(const DuckDb *duck, DuckHandle vector) {
    DuckHandle type = duck->vector_get_column_type(vector);
    const int id = duck->get_type_id(type);
    duck->destroy_logical_type(&type);
    return id;
}

static Bytes string_at(const DuckDb *duck, DuckHandle vector, uint64_t row) {
    enum { LONGEST_INLINE = 12 };
    const DuckString *string = (const DuckString *)duck->vector_get_data(vector) + row;
    return (Bytes){string->size > LONGEST_INLINE
                       ? string->pointer
                       : (const char *)string + offsetof(DuckString, prefix),
                   string->size};
}

/* A map is a list of structs, each of a key and a value. It is an object if the keys are strings.
 */
static void append_list(Buffer *out, const DuckDb *duck, DuckHandle vector, uint64_t row,
                        bool is_map) {
    const DuckList span = ((const DuckList *)duck->vector_get_data(vector))[row];
    DuckHandle items = duck->list_vector_get_child(vector);
    DuckHandle keys = is_map ? duck->struct_vector_get_child(items, 0) : NULL;
    const bool named = keys && type_of(duck, keys) == DUCK_VARCHAR;
    append_text(out, named ? "{" : "[");
    for (uint64_t i = 0; i < span.length; i++) {
        if (named)
            append_key(out, string_at(duck, keys, span.offset + i), i);
        else if (i > 0)
            append_text(out, ",");
        append_value(out, duck, named ? duck->struct_vector_get_child(items, 1) : items,
                     span.offset + i);
    }
    append_text(out, named ? "}" : "]");
}

static void append_struct(Buffer *out, const DuckDb *duck, DuckHandle vector, uint64_t row) {
    DuckHandle type = duck->vector_get_column_type(vector);
    append_text(out, "{");
    for (uint64_t i = 0; i < duck->struct_type_child_count(type); i++) {
        char *name = duck->struct_type_child_name(type, i);
        append_key(out, bytes_of(name), i);
        duck->free(name);
        append_value(out, duck, duck->struct_vector_get_child(vector, i), row);
    }
    append_text(out, "}");
    duck->destroy_logical_type(&type);
}

static void append_integer(Buffer *out, const void *values, uint64_t row, int type) {
    const unsigned size = 1U << (type - DUCK_TINYINT) % 4;
    uint64_t bits = 0;
    memcpy(&bits, (const char *)values + row * size, size);
    const bool negative = type < DUCK_UTINYINT && bits >> (8 * size - 1);
    buffer_printf(out, "%s%" PRIu64, negative ? "-" : "",
                  negative ? -bits & UINT64_MAX >> (64 - 8 * size) : bits);
}

void append_value(Buffer *out, const DuckDb *duck, DuckHandle vector, uint64_t row) {
    const uint64_t *valid = duck->vector_get_validity(vector);
    const int type = type_of(duck, vector);
    if (valid && !(valid[row / 64] >> row % 64 & 1))
        append_text(out, "null");
    else if (type == DUCK_VARCHAR || type == DUCK_BLOB)
        append_string(out, string_at(duck, vector, row));
    else if (type == DUCK_LIST || type == DUCK_MAP)
        append_list(out, duck, vector, row, type == DUCK_MAP);
    else if (type == DUCK_STRUCT)
        append_struct(out, duck, vector, row);
    else if (type >= DUCK_TINYINT && type <= DUCK_UBIGINT)
        append_integer(out, duck->vector_get_data(vector), row, type);
    else
        append_text(out, "false");
}
