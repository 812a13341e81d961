/* Helpers for protobuf-c, for the TensorBoard and W&B files. Messages borrow their bytes. */
#pragma once

#include "common/base/buffer.h"

#include <protobuf-c/protobuf-c.h>

/* The first field of a message's literal, as in {PROTOBUF(tb__event), .step = 1}. */
#define PROTOBUF(type) .base = PROTOBUF_C_MESSAGE_INIT(&type##__descriptor)

/* protobuf-c only reads a field that it packs, though its type has no const. */
static inline ProtobufCBinaryData protobuf_bytes(Bytes bytes) {
    union {
        const char *given;
        uint8_t *taken;
    } data = {.given = bytes.data};
    return (ProtobufCBinaryData){.len = bytes.size, .data = data.taken};
}

static inline ProtobufCBinaryData protobuf_text(const char *text) {
    return protobuf_bytes(bytes_of(text));
}

/* Appends the message. Messages packed end to end read as one, with their fields merged. */
static inline void protobuf_append(Buffer *out, const ProtobufCMessage *message) {
    uint8_t *room = buffer_extend(out, protobuf_c_message_get_packed_size(message));
    if (room) protobuf_c_message_pack(message, room);
}
