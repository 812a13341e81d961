/* A ZeroMQ socket that carries one run's messages. Nothing here blocks except link_wait, and a
 * message may be lost when a peer dies, so each protocol repeats what has had no answer. */
#pragma once

#include "common/base/path.h"
#include "common/wire/message.h"

#include <zmq.h>

enum { PROTOCOL_VERSION = 1, MAX_MESSAGE = 64 << 20 };

/* Seconds of silence after which a message is repeated. */
#define REPEAT_AFTER 1.0

/* What a process's links share. */
typedef struct {
    void *context;
    const char *run; /* the run's id */
    Path folder;     /* of the sockets */
} Network;

/* Who sent a message to a listening link. */
typedef struct {
    unsigned char size;
    char id[255];
} Peer;

static inline bool peer_equal(const Peer *a, const Peer *b) {
    return a->size == b->size && memcmp(a->id, b->id, a->size) == 0;
}

/* Belongs to one thread at a time. Closing is safe after a failure, and on {0}. */
typedef struct {
    const Network *network;
    const char *channel;
    void *socket;
    bool listening;
    int64_t dropped;

    /* The message last received, valid until the next. */
    Peer sender;
    Fields *fields;
    zmq_msg_t frame;
    msgpack_unpacked unpacked;
} Link;

/* A ROUTER and a DEALER. `queue` bounds the messages that wait to be sent to a peer. */
bool link_listen(Link *link, const Network *network, const char *channel, Error *error);
bool link_connect(Link *link, const Network *network, const char *channel, int queue, Error *error);
void link_close(Link *link);

/* A message with its version, run and type, for the caller to add to and send. */
Message link_message(const Link *link, const char *type);

/* Frees the message. False if the peer is gone or its queue is full. `to` is for listeners. */
bool link_send(Link *link, const Peer *to, Message *message);

/* False once nothing is waiting. Drops what is malformed, or of another version or run. */
bool link_receive(Link *link);
bool link_received(const Link *link, const char *type);

/* Counts the last message as dropped, and logs the first few. */
void link_drop(Link *link, const char *why);

/* Sleeps until a message waits, the bell (or -1) rings, or the time is up, but for no longer
 * than a PULSE. */
void link_wait(Link *link, int bell, double seconds);
