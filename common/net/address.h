/* A TCP address as a pipeline file gives it: [NAME@]HOST:PORT. */
#pragma once

#include "common/base/path.h"

/* Each channel has a port, counted from the address's. */
typedef enum { CHANNEL_JOIN, CHANNEL_BATCHES, CHANNEL_WEIGHTS, CHANNEL_METRICS, CHANNELS } Channel;
extern const char *const channel_names[CHANNELS];

typedef struct {
    char key_name[64]; /* of the key that the listener holds; empty for this machine's own */
    char host[256];    /* IPv6 keeps its brackets */
    int port;
} Address;

/* A leading tcp:// is allowed. */
bool address_parse(Address *address, const char *text, Error *error);

bool address_is_loopback(const Address *address);

/* For ZeroMQ. */
Path address_endpoint(const Address *address, Channel channel);
