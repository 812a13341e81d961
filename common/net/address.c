#include "common/net/address.h"

#include "common/base/number.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

const char *const channel_names[CHANNELS] = {"join", "batches", "weights", "metrics"};

enum { LAST_PORT = 65536 - CHANNELS };

static bool copy_part(char *to, size_t room, const char *from, const char *end) {
    return end > from && snprintf(to, room, "%.*s", (int)(end - from), from) < (int)room;
}

static bool is_host(const char *host) {
    static const char name[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
    return *host == '[' ? strcmp(host + 1 + strspn(host + 1, "0123456789abcdefABCDEF:."), "]") == 0
                        : !host[strspn(host, name)];
}

bool address_parse(Address *a, const char *text, Error *error) {
    *a = (Address){0};
    const char *start = strncasecmp(text, "tcp://", 6) == 0 ? text + 6 : text;
    const char *at = strchr(start, '@'), *colon = strrchr(start, ':');
    int64_t port;
    if ((at && !copy_part(a->key_name, sizeof a->key_name, start, at)) || !colon ||
        !copy_part(a->host, sizeof a->host, at ? at + 1 : start, colon) || !is_host(a->host) ||
        !text_to_integer(colon + 1, &port) || port < 1 || port > LAST_PORT)
        return FAIL(error, BAD_INPUT, "'%s' is not HOST:PORT with a port from 1 to %d", text,
                    LAST_PORT);
    a->port = (int)port;
    if (strcasecmp(a->host, "localhost") == 0) snprintf(a->host, sizeof a->host, "127.0.0.1");
    return true;
}

bool address_is_loopback(const Address *a) {
    struct in_addr number;
    return strcmp(a->host, "[::1]") == 0 ||
           (inet_pton(AF_INET, a->host, &number) == 1 && ntohl(number.s_addr) >> 24 == 127);
}

Path address_endpoint(const Address *a, Channel channel) {
    return path_format("tcp://%s:%d", a->host, a->port + (int)channel);
}
