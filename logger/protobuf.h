/* What the two sinks that write Protocol Buffers share. */
#pragma once

#include "common/base/buffer.h"

#include <protobuf-c/protobuf-c.h>

/* protobuf-c only reads a field that it packs, though its type has no const. */
static inline ProtobufCBinaryData protobuf_bytes(Bytes bytes) {
    union {
        const char *given;
        uint8_t *taken;
    } data = {bytes.data};
    return (ProtobufCBinaryData){bytes.size, data.taken};
}

static inline ProtobufCBinaryData protobuf_text(const char *text) {
    return protobuf_bytes(bytes_of(text));
}

/* Appends the message. Messages packed end to end read as one, with their fields merged. */
static inline void protobuf_append(Buffer *out, const ProtobufCMessage *message) {
    uint8_t *room = buffer_extend(out, protobuf_c_message_get_packed_size(message));
    if (room) protobuf_c_message_pack(message, room);
}
