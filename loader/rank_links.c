#include "loader/rank_links.h"

#include "common/base/allocate.h"
#include "common/base/list.h"
#include "common/base/process.h"
#include "common/net/interfaces.h"

#include <sys/resource.h>

enum { MOST_RANKS = 1 << 14 };

/* Open files: for each link, with its connection and what watches that, and for all else. */
enum { FILES_PER_LINK = 4, OTHER_FILES = 64 };

typedef struct {
    bool local;
    Destination tcp; /* with port 0 where it has none */
} Place;

static bool read_addresses(Bytes text, Addresses *all, Error *error) {
    SCOPED(buffer_free) Buffer list = {0};
    buffer_append(&list, text.data, text.size);
    const char *rest = buffer_text(&list);
    Addresses one;
    for (Path item; all->count < MOST_ADDRESSES && list_next(&rest, &item);)
        if (host_is_numeric(item.text, &one))
            memcpy(all->text[all->count++], one.text[0], sizeof *one.text);
    interfaces_sort_nearest(all);
    return buffer_check(&list, error);
}

static bool read_place(RankLinks *r, Fields *entry, Place *place, Error *error) {
    Address *address = &place->tcp.address;
    const int64_t port = field_count(entry, "port");
    const Bytes key = field_text(entry, "key");
    place->local = field_count(entry, "local") > 0;
    /* With no key, TCP would be open to all. */
    if (key.size == 0 || keyring_is_empty(&r->network.keyring)) return true;
    address->port = port > 0 && port <= UINT16_MAX ? (int)port : 0;
    snprintf(address->key_name, sizeof address->key_name, "rank-%d", r->count);
    return keyring_add(&r->network.keyring, address->key_name, key, error) &&
           read_addresses(field_text(entry, "addresses"), &place->tcp.numbers, error);
}

static bool read_places(RankLinks *r, Bytes list, Buffer *places, Error *error) {
    msgpack_unpacked entry;
    msgpack_unpacked_init(&entry);
    bool ok = true;
    while (ok && list.size > 0) {
        Place place = {0};
        ok = ((r->count++ < MOST_RANKS && message_unpack(&entry, &list)) ||
              FAIL(error, BAD_INPUT, "it is malformed")) &&
             read_place(r, &entry.data, &place, error);
        buffer_append(places, &place, sizeof place);
    }
    msgpack_unpacked_destroy(&entry);
    return ok && buffer_check(places, error);
}

/* ZeroMQ aborts when it runs out. */
static bool check_file_limit(const RankLinks *r, Error *error) {
    const int needed = FILES_PER_LINK * r->count + OTHER_FILES;
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_max >= (rlim_t)needed ||
           FAIL(error, BAD_INPUT,
                "a loader needs %d open files for %d ranks, and the limit is %lld; raise it with "
                "ulimit -n",
                needed, r->count + 1, (long long)limit.rlim_max);
}

static bool listen_for_all(RankLinks *r, const char *own_address, Error *error) {
    Address address;
    if (keyring_is_empty(&r->network.keyring)) return true;
    if (!address_parse(&address, own_address, error)) return false;
    address.port += RANKS_PORT;
    Link *link = &r->links[r->link_count++];
    return link_open_ranks(link, &r->network, &(Route){0}, END_FOR_ALL_RANKS, error) &&
           network_listen(&r->network, link->socket, &address, error);
}

/* A rank on the first one's host lists no addresses, and is wherever this loader finds that. */
static bool connect_to(RankLinks *r, int rank, Place *place, const Route *first, Error *error) {
    Route route = {.local = first->local && place->local, .rank = rank};
    Destination *tcp = &place->tcp;
    if (!route.local) {
        Address trainer;
        if (tcp->address.port == 0 || (tcp->numbers.count == 0 && first->local)) return true;
        if (tcp->numbers.count == 0 && !address_parse(&trainer, first->dial[0], error))
            return false;
        snprintf(tcp->address.host, sizeof tcp->address.host, "%s",
                 tcp->numbers.count > 0 ? tcp->numbers.text[0] : trainer.host);
        route.destinations = tcp;
        route.destination_count = 1;
    }
    return link_open_ranks(&r->links[r->link_count++], &r->network, &route, END_FOR_ONE_RANK,
                           error);
}

bool rank_links_open(RankLinks *r, const Role *role, const Link *first, Error *error) {
    *r = (RankLinks){.attempt = field_hash(first->fields, "attempt"),
                     .network = {.run = role->network.run, .folder = role->network.folder}};
    const Bytes secret = field_text(first->fields, "secret");
    SCOPED(buffer_free) Buffer places = {0};
    if ((secret.size > 0 && !keyring_from_secret(&r->network.keyring, secret, error)) ||
        !read_places(r, field_data(first->fields, "ranks"), &places, error))
        return FAIL_WITHIN(error, "the trainer's list of ranks");
    if (r->count == 0) return true;

    r->network.dialling_links = r->count;
    if (!check_file_limit(r, error) ||
        !(r->links = allocate((size_t)r->count, sizeof *r->links, error)) ||
        !(r->items = allocate((size_t)r->count + 2, sizeof *r->items, error)) ||
        !network_start(&r->network, error))
        return false;
    if (*first->route.listen) return listen_for_all(r, first->route.listen, error);
    Place *all = (void *)places.data;
    for (int i = 0; i < r->count; i++)
        if (!connect_to(r, i + 1, &all[i], &first->route, error)) return false;
    return true;
}

void rank_links_close(RankLinks *r) {
    for (int i = 0; i < r->link_count; i++) link_close(&r->links[i]);
    network_stop(&r->network);
    free(r->links);
    free(r->items);
    *r = (RankLinks){0};
}

void rank_links_wait(RankLinks *r, Link *first, double seconds) {
    if (r->link_count == 0) {
        link_wait(first, stop_event(), seconds);
        return;
    }
    for (int i = 0; i <= r->link_count; i++) {
        Link *link = i < r->link_count ? &r->links[i] : first;
        seconds = link_patience(link, seconds);
        r->items[i] = (zmq_pollitem_t){.socket = link->socket, .events = ZMQ_POLLIN};
    }
    r->items[r->link_count + 1] = (zmq_pollitem_t){.fd = stop_event(), .events = ZMQ_POLLIN};
    link_poll(r->items, r->link_count + 2, seconds);
}
