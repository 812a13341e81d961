/* A TCP address as a pipeline file gives it, [NAME@]HOST:PORT, and the channels behind it. */
#pragma once

#include "common/base/path.h"

/* A channel is one of the protocols. Its port is the address's plus its number. */
typedef enum { CHANNEL_JOIN, CHANNEL_BATCHES, CHANNEL_WEIGHTS, CHANNEL_METRICS, CHANNELS } Channel;
extern const char *const channel_names[CHANNELS];

/* A loader's address has no weights, so ranks after the first dial it at that port. */
enum { RANKS_PORT = CHANNEL_WEIGHTS };

typedef struct {
    char key_name[64]; /* of the key that the listener holds; empty for this machine's own */
    char host[256];    /* IPv6 keeps its brackets */
    int port;
} Address;

/* A leading tcp:// is allowed. Fails with BAD_INPUT, and resolves no name. */
bool address_parse(Address *address, const char *text, Error *error);
bool address_is_loopback(const Address *address);

/* As ZeroMQ takes it: tcp://HOST:PORT. */
Path address_endpoint(const Address *address, Channel channel);
