/* Resolves a host name without blocking. A name server may take a minute to answer, so each lookup
 * runs on a thread of its own. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

enum { MOST_ADDRESSES = 16 };

typedef struct {
    int count;
    char text[MOST_ADDRESSES][INET6_ADDRSTRLEN + 2]; /* as ZeroMQ writes them: IPv6 in brackets */
    const char *failure;                             /* why there are none */
} Addresses;

/* Of an in_addr or an in6_addr. Does nothing once they are full. */
void addresses_add(Addresses *addresses, int family, const void *number);

/* False for a name. */
bool host_is_numeric(const char *host, Addresses *addresses);

typedef struct Lookup Lookup;

/* NULL if no thread can be started. */
Lookup *lookup_start(const char *name);

/* NULL until it is done. The result lives as long as the lookup. */
const Addresses *lookup_result(const Lookup *lookup);

/* Does not wait for one that is under way. Takes NULL. */
void lookup_release(Lookup *lookup);
