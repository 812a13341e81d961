/* Keeps a socket connected to the TCP addresses that its route dials. ZeroMQ alone would resolve
 * names on its only I/O thread, by IPv4 alone, and give up for good after a protocol error. */
#pragma once

#include "common/net/network.h"

/* Belongs to the socket's thread, and borrows the socket and the network. */
typedef struct Dialer Dialer;

/* Leaves NULL where the route dials nothing. Close it before the socket, also after a failure. */
bool dialer_open(Dialer **dialer, const Network *network, Channel channel, const Route *route,
                 void *socket, Error *error);
void dialer_close(Dialer *dialer);

/* Resolves names again, logs why a handshake failed, and dials again. It never blocks.
 * Returns the seconds after which it should be called again. */
double dialer_poll(Dialer *dialer);
