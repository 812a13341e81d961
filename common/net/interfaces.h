/* This host's network interfaces. A cluster's host names often resolve to loopback or not at all,
 * so its processes find each other by number. */
#pragma once

#include "common/net/dns_lookup.h"

/* Those by which another host might reach this one, IPv4 first. With none, loopback. */
void interfaces_list(Addresses *addresses);

/* Sorts a peer's addresses: first those on one of this host's networks, and last any that this host
 * has too, as every host with Docker's bridge does. */
void interfaces_sort_nearest(Addresses *addresses);
