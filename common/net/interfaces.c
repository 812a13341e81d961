#include "common/net/interfaces.h"

#include "common/base/buffer.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

typedef enum { SAME_NETWORK, ROUTED, OWN, DISTANCES } Distance;

/* Empty for any other family than IP's two. */
static Bytes number_of(const struct sockaddr *address) {
    const struct sockaddr_in *four = (const void *)address;
    const struct sockaddr_in6 *six = (const void *)address;
    if (address && address->sa_family == AF_INET)
        return (Bytes){(const char *)&four->sin_addr, sizeof four->sin_addr};
    if (address && address->sa_family == AF_INET6)
        return (Bytes){(const char *)&six->sin6_addr, sizeof six->sin6_addr};
    return (Bytes){0};
}

/* A link-local address is of no use without its interface. */
static bool is_reachable(const struct ifaddrs *interface, int family) {
    const struct sockaddr_in6 *six = (const void *)interface->ifa_addr;
    return six && interface->ifa_addr->sa_family == family && interface->ifa_flags & IFF_UP &&
           !(interface->ifa_flags & IFF_LOOPBACK) &&
           !(family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&six->sin6_addr));
}

void interfaces_list(Addresses *addresses) {
    static const int families[] = {AF_INET, AF_INET6};
    struct ifaddrs *all = NULL;
    *addresses = (Addresses){0};
    if (getifaddrs(&all) == 0) {
        for (size_t i = 0; i < LENGTH(families); i++)
            for (const struct ifaddrs *at = all; at; at = at->ifa_next)
                if (is_reachable(at, families[i]))
                    addresses_add(addresses, families[i], number_of(at->ifa_addr).data);
        freeifaddrs(all);
    }
    if (addresses->count == 0) host_is_numeric("127.0.0.1", addresses);
}

static bool shares_network(Bytes a, Bytes b, Bytes mask) {
    if (a.size != b.size || a.size != mask.size) return false;
    for (size_t i = 0; i < a.size; i++)
        if ((a.data[i] ^ b.data[i]) & mask.data[i]) return false;
    return true;
}

static Distance distance_of(const char *text, const struct ifaddrs *all) {
    const bool six = *text == '[';
    char bare[INET6_ADDRSTRLEN], raw[sizeof(struct in6_addr)];
    snprintf(bare, sizeof bare, "%.*s", (int)strcspn(text + six, "]"), text + six);
    if (inet_pton(six ? AF_INET6 : AF_INET, bare, raw) != 1) return ROUTED;
    const Bytes number = {raw, six ? sizeof(struct in6_addr) : sizeof(struct in_addr)};
    Distance distance = ROUTED;
    for (const struct ifaddrs *at = all; at; at = at->ifa_next) {
        if (bytes_same(number, number_of(at->ifa_addr))) return OWN;
        if (shares_network(number, number_of(at->ifa_addr), number_of(at->ifa_netmask)))
            distance = SAME_NETWORK;
    }
    return distance;
}

void interfaces_sort_nearest(Addresses *addresses) {
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0) return;
    Addresses sorted = {0};
    for (Distance distance = 0; distance < DISTANCES; distance++)
        for (int i = 0; i < addresses->count; i++)
            if (distance_of(addresses->text[i], all) == distance)
                memcpy(sorted.text[sorted.count++], addresses->text[i], sizeof *sorted.text);
    freeifaddrs(all);
    *addresses = sorted;
}
