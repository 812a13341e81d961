/* MessagePack maps: every message on a socket, and every metric record; see docs/protocol.md. A put
 * copies its value, and cannot fail: running out of memory is remembered in the Buffer. */
#pragma once

#include "common/base/buffer.h"

#include <msgpack.h>

/* Starts as {0}, and is a whole map after every put. */
typedef struct {
    Buffer bytes;
    uint16_t fields;
} Message;

void message_put_integer(Message *message, const char *key, int64_t value);
void message_put_real(Message *message, const char *key, double value);
void message_put_text(Message *message, const char *key, Bytes text);
void message_put_data(Message *message, const char *key, Bytes data);
/* As 16 hexadecimal digits. */
void message_put_hash(Message *message, const char *key, uint64_t hash);

/* A received map. What is read from it lives as long as the bytes it was unpacked from. */
typedef const msgpack_object Fields;

/* A field that is missing, or of another type, reads as -1, NaN, nothing or 0. */
int64_t field_count(Fields *fields, const char *key);
double field_real(Fields *fields, const char *key);
Bytes field_text(Fields *fields, const char *key);
Bytes field_data(Fields *fields, const char *key);
uint64_t field_hash(Fields *fields, const char *key);

/* Keys count too. msgpack-c itself stops at 32 levels of nesting. */
enum { MOST_MESSAGE_VALUES = 1 << 18 };

/* Takes one map off the front of `bytes`. False, taking nothing, if there is no whole map within
 * the limits. */
bool message_unpack(msgpack_unpacked *unpacked, Bytes *bytes);
