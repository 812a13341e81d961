/* A ZeroMQ socket that carries one run's messages. Nothing here blocks except link_wait, and a
 * message may be lost when a peer dies, so each protocol repeats what has had no answer. */
#pragma once

#include "common/net/dialer.h"
#include "common/net/message.h"
#include "common/net/network.h"

#include <zmq.h>

enum { PROTOCOL_VERSION = 1, MAX_MESSAGE = 64 << 20 };

/* Seconds of silence after which a message is repeated. */
#define REPEAT_AFTER 1.0

/* A client, as its server knows it. */
typedef struct {
    unsigned char size;
    char id[255];
} Peer;

static inline bool peer_equal(const Peer *a, const Peer *b) {
    return a->size == b->size && memcmp(a->id, b->id, a->size) == 0;
}

/* Belongs to one thread at a time, and borrows the network. It repairs its connections inside
 * link_receive and link_wait. Closing is safe after a failure, and on {0}. */
typedef struct {
    const Network *network;
    Channel channel;
    Route route;
    void *socket;
    bool serving;
    bool takes_empty;
    int64_t dropped;
    Dialer *dialer;
    double maintain_at;
    bool unreachable; /* its socket file is gone, and that has been logged */

    /* The message last received, valid until the next. */
    Peer sender;
    Fields *fields;
    zmq_msg_t frame;
    msgpack_unpacked unpacked;
} Link;

/* The server (a ROUTER) and a client (a DEALER), whose `queue` bounds its unsent messages. */
bool link_serve(Link *link, const Network *network, Channel channel, Error *error);
bool link_use(Link *link, const Network *network, Channel channel, int queue, Error *error);
void link_close(Link *link);

/* The batches channel of a rank after the first, by a route of its own. The rank is a ROUTER, and
 * sends an empty frame on each new connection. A loader receives that as a message with no fields.
 * It is a ROUTER too if all the ranks dial it, and otherwise has a DEALER for each. */
typedef enum { END_OF_RANK, END_FOR_ONE_RANK, END_FOR_ALL_RANKS } RankLinkEnd;
bool link_open_ranks(Link *link, const Network *network, const Route *route, RankLinkEnd end,
                     Error *error);

/* A message with its version, run and type, for the caller to add to and send. */
Message link_message(const Link *link, const char *type);

/* Frees the message. False if the peer is gone or its queue is full. `to` is for servers. */
bool link_send(Link *link, const Peer *to, Message *message);

/* Whether a peer is still connected, however busy. It gets a `probe`. */
bool link_reaches(Link *link, const Peer *peer);

/* False once nothing is waiting. Drops what is malformed, too large, of another version or, except
 * on the channel that tells the run's id, of another run. */
bool link_receive(Link *link);
bool link_received(const Link *link, const char *type);

/* Counts the last message as dropped, and logs the first few. */
void link_drop(Link *link, const char *why);

/* Sleeps until a message waits, the event (or -1) is signalled, or the time is up, but for no
 * longer than a HEARTBEAT, and less while a peer is being dialled. */
void link_wait(Link *link, int event, double seconds);

/* For a caller that sleeps on several links: repairs this one, and returns how many of those
 * seconds it may then be left alone. */
double link_patience(Link *link, double seconds);

/* link_wait's sleep, on sockets and descriptors of the caller's choice. */
void link_poll(zmq_pollitem_t *items, int count, double seconds);
