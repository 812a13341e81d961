/* What a process's links share: where each channel's peers are, and which keys are admitted.
 * With keys, a thread answers ZeroMQ's authentication requests. It must outlive its links. */
#pragma once

#include "common/net/address.h"
#include "common/net/keyring.h"

#include <pthread.h>

/* The strings are borrowed. Either end of a channel, server or client, may be the TCP listener. */
typedef struct {
    bool local;          /* through a socket file in `folder` */
    const char *listen;  /* an address, or empty */
    const char *dial[3]; /* lists of addresses, each of which may be NULL */
} Route;

/* The caller fills in the first four. It must not be moved once started. */
typedef struct {
    const char *run; /* the run's id */
    Path folder;     /* of the sockets */
    Route routes[CHANNELS];
    Keyring keyring;

    void *context, *zap_socket;
    pthread_t authenticator;
} Network;

/* Starting raises the limit on open files as far as it may.
 * Stopping frees the keyring too, waits for every link to close, and is safe after a failure. */
bool network_start(Network *network, Error *error);
void network_stop(Network *network);

/* Gives a socket the local end and the listener that its channel's route has. A Dialer does the
 * rest. */
bool network_attach(const Network *network, Channel channel, void *socket, bool serving,
                    Error *error);

/* Connects it to a numeric address, or leaves errno set. */
bool network_dial(const Network *network, Channel channel, void *socket, const Address *address);

bool socket_set(void *socket, int option, int value);
