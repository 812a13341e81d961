#include "common/net/dns_lookup.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Lookup {
    char name[NI_MAXHOST];
    Addresses found;
    atomic_bool done;
    atomic_int owners; /* the caller and the thread; the last frees it */
};

void addresses_add(Addresses *a, int family, const void *number) {
    char text[INET6_ADDRSTRLEN];
    if (a->count < MOST_ADDRESSES && inet_ntop(family, number, text, sizeof text))
        snprintf(a->text[a->count++], sizeof *a->text, family == AF_INET6 ? "[%s]" : "%s", text);
}

bool host_is_numeric(const char *host, Addresses *a) {
    const int family = *host == '[' ? AF_INET6 : AF_INET;
    const char *start = host + (family == AF_INET6);
    char bare[NI_MAXHOST];
    snprintf(bare, sizeof bare, "%.*s", (int)strcspn(start, "]"), start);
    struct in6_addr number;
    *a = (Addresses){0};
    if (inet_pton(family, bare, &number) == 1) addresses_add(a, family, &number);
    return a->count > 0;
}

static void *look_up(void *argument) {
    Lookup *l = argument;
    struct addrinfo *list = NULL;
    const int code =
        getaddrinfo(l->name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &list);
    for (const struct addrinfo *at = code == 0 ? list : NULL; at; at = at->ai_next) {
        const struct sockaddr_in *four = (const void *)at->ai_addr;
        const struct sockaddr_in6 *six = (const void *)at->ai_addr;
        if (at->ai_family == AF_INET) addresses_add(&l->found, AF_INET, &four->sin_addr);
        /* A link-local address is of no use without its interface. */
        if (at->ai_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&six->sin6_addr))
            addresses_add(&l->found, AF_INET6, &six->sin6_addr);
    }
    l->found.failure = code == 0 ? "it has only link-local addresses" : gai_strerror(code);
    if (code == 0) freeaddrinfo(list);
    l->done = true;
    lookup_release(l);
    return NULL;
}

Lookup *lookup_start(const char *name) {
    Lookup *l = malloc(sizeof *l);
    if (!l) return NULL;
    *l = (Lookup){.owners = 2};
    snprintf(l->name, sizeof l->name, "%s", name);
    pthread_t thread;
    if (pthread_create(&thread, NULL, look_up, l) != 0) {
        free(l);
        return NULL;
    }
    pthread_detach(thread);
    return l;
}

const Addresses *lookup_result(const Lookup *l) {
    return l->done ? &l->found : NULL;
}

void lookup_release(Lookup *l) {
    if (l && --l->owners == 0) free(l);
}
