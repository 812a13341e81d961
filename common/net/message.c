#include "common/net/message.h"

#include "common/base/number.h"

#include <math.h>

static int append(void *buffer, const char *data, size_t size) {
    buffer_append(buffer, data, size);
    return 0;
}

/* The map's header is always the three-byte form, so that the count can be raised in place. */
static msgpack_packer put_key(Message *message, const char *key) {
    if (message->fields++ == 0) buffer_append(&message->bytes, "\xde\0\0", 3);
    if (!message->bytes.failed) {
        message->bytes.data[1] = (char)(message->fields >> 8);
        message->bytes.data[2] = (char)message->fields;
    }
    msgpack_packer packer;
    msgpack_packer_init(&packer, &message->bytes, append);
    msgpack_pack_str_with_body(&packer, key, strlen(key));
    return packer;
}

void message_put_integer(Message *message, const char *key, int64_t value) {
    msgpack_packer packer = put_key(message, key);
    msgpack_pack_int64(&packer, value);
}

void message_put_real(Message *message, const char *key, double value) {
    msgpack_packer packer = put_key(message, key);
    msgpack_pack_double(&packer, value);
}

void message_put_text(Message *message, const char *key, Bytes text) {
    msgpack_packer packer = put_key(message, key);
    msgpack_pack_str_with_body(&packer, text.data, text.size);
}

void message_put_data(Message *message, const char *key, Bytes data) {
    msgpack_packer packer = put_key(message, key);
    msgpack_pack_bin_with_body(&packer, data.data, data.size);
}

void message_put_hash(Message *message, const char *key, uint64_t hash) {
    message_put_text(message, key, bytes_of(label_hash(hash).text));
}

static msgpack_object field(Fields *fields, const char *key) {
    for (uint32_t i = 0; i < fields->via.map.size; i++) {
        const msgpack_object_kv *pair = &fields->via.map.ptr[i];
        if (pair->key.type == MSGPACK_OBJECT_STR &&
            bytes_equal((Bytes){pair->key.via.str.ptr, pair->key.via.str.size}, key))
            return pair->val;
    }
    return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
}

int64_t field_count(Fields *fields, const char *key) {
    msgpack_object value = field(fields, key);
    /* The bound leaves room to add two of them. */
    return value.type == MSGPACK_OBJECT_POSITIVE_INTEGER && value.via.u64 < INT64_MAX / 2
               ? (int64_t)value.via.u64
               : -1;
}

double field_real(Fields *fields, const char *key) {
    msgpack_object value = field(fields, key);
    return value.type == MSGPACK_OBJECT_FLOAT64 || value.type == MSGPACK_OBJECT_FLOAT32
               ? value.via.f64
               : NAN;
}

Bytes field_text(Fields *fields, const char *key) {
    msgpack_object value = field(fields, key);
    return value.type == MSGPACK_OBJECT_STR && value.via.str.size > 0
               ? (Bytes){value.via.str.ptr, value.via.str.size}
               : bytes_of("");
}

Bytes field_data(Fields *fields, const char *key) {
    msgpack_object value = field(fields, key);
    return value.type == MSGPACK_OBJECT_BIN && value.via.bin.size > 0
               ? (Bytes){value.via.bin.ptr, value.via.bin.size}
               : bytes_of("");
}

uint64_t field_hash(Fields *fields, const char *key) {
    Bytes text = field_text(fields, key);
    char digits[17] = "";
    if (text.size == sizeof digits - 1) memcpy(digits, text.data, text.size);
    return strtoull(digits, NULL, 16);
}

/* What follows a value's first byte: a count of `width` bytes, unless that byte holds it; `fixed`
 * more bytes; and for each one counted, a byte or else this many `values`. */
typedef struct {
    uint8_t width, fixed, values, count;
} Layout;

static Layout layout_of(uint8_t first) {
    if (first < 0x80 || first >= 0xe0) return (Layout){0};
    if (first < 0xa0) return (Layout){.values = first < 0x90 ? 2 : 1, .count = first & 15};
    if (first < 0xc0) return (Layout){.count = first & 31};
    // clang-format off
    static const Layout layouts[32] = {
        {0}, {0}, {0}, {0},                       /* nil, unused, false, true */
        {1}, {2}, {4},                            /* bin */
        {1, 1}, {2, 1}, {4, 1},                   /* ext */
        {0, 4}, {0, 8},                           /* float */
        {0, 1}, {0, 2}, {0, 4}, {0, 8},           /* uint */
        {0, 1}, {0, 2}, {0, 4}, {0, 8},           /* int */
        {0, 2}, {0, 3}, {0, 5}, {0, 9}, {0, 17},  /* fixext */
        {1}, {2}, {4},                            /* str */
        {2, 0, 1}, {4, 0, 1},                     /* array */
        {2, 0, 2}, {4, 0, 2},                     /* map */
    };
    // clang-format on
    return layouts[first - 0xc0];
}

/* msgpack-c allocates for the count that an array or a map claims, before it has seen one element.
 * So the first value is measured beforehand: whether all of it is there, and within the limit. */
static bool is_whole(Bytes bytes) {
    const uint8_t *data = (const uint8_t *)bytes.data;
    uint64_t at = 0;
    for (uint64_t seen = 0, claimed = 1; seen < claimed; seen++) {
        if (at >= bytes.size || claimed > MOST_MESSAGE_VALUES) return false;
        const Layout layout = layout_of(data[at++]);
        if (layout.width > bytes.size - at) return false;
        uint64_t count = layout.count;
        for (int i = 0; i < layout.width; i++) count = count << 8 | data[at++];
        claimed += count * layout.values;
        at += layout.fixed + (layout.values ? 0 : count);
    }
    return at <= bytes.size;
}

bool message_unpack(msgpack_unpacked *unpacked, Bytes *bytes) {
    size_t used = 0;
    if (!is_whole(*bytes) ||
        msgpack_unpack_next(unpacked, bytes->data, bytes->size, &used) != MSGPACK_UNPACK_SUCCESS ||
        unpacked->data.type != MSGPACK_OBJECT_MAP)
        return false;
    *bytes = bytes_after(*bytes, used);
    return true;
}
