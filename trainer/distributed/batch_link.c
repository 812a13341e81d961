#include "trainer/distributed/batch_link.h"

#include "common/base/allocate.h"
#include "common/base/list.h"
#include "common/base/process.h"
#include "common/net/interfaces.h"

static const char loaders_key[] = "loaders";

/* What the first rank tells the others. */
typedef struct {
    uint64_t attempt;
    HostName host;
    char loaders_key[KEY_TEXT_SIZE]; /* empty where ZeroMQ has no CURVE */
} Invitation;

typedef struct RankPlace {
    bool local; /* on the first rank's host, with a socket file */
    int port;   /* or 0 */
    HostName host;
    char key[KEY_TEXT_SIZE];
    Addresses addresses; /* of one that is not local */
} RankPlace;

static void copy_own_key(const Keyring *keys, char key[KEY_TEXT_SIZE]) {
    snprintf(key, KEY_TEXT_SIZE, "%s", keyring_is_empty(keys) ? "" : keyring_find(keys, ""));
}

static bool invite(BatchLink *b, Invitation *invitation, Error *error) {
    invitation->attempt = unique_id() | 1;
    invitation->host = host_name();
    if (!keyring_generate(&b->loaders, error)) return false;
    copy_own_key(&b->loaders, invitation->loaders_key);
    return true;
}

/* Of Destination. An address on loopback means the first rank's host, and no other. */
static bool list_listening_loaders(const Config *config, bool local, Buffer *list, Error *error) {
    const char *rest = config->net.loaders;
    for (Path item; list_next(&rest, &item);) {
        Destination loader = {0};
        if (!address_parse(&loader.address, item.text, error)) return false;
        loader.address.port += RANKS_PORT;
        memcpy(loader.address.key_name, loaders_key, sizeof loaders_key);
        if (local || !address_is_loopback(&loader.address))
            buffer_append(list, &loader, sizeof loader);
    }
    return buffer_check(list, error);
}

/* On the first rank's host, TCP is only for loaders that dial net.trainer, and so only there. */
static bool listen_for_loaders(BatchLink *b, const Config *config, RankPlace *place, Error *error) {
    Address address = {.host = "*"};
    if (place->local && !*config->net.trainer) return true;
    if (place->local && !address_parse(&address, config->net.trainer, error)) return false;
    if (!place->local) interfaces_list(&place->addresses);
    address.port = 0;
    if (!network_listen(&b->network, b->link.socket, &address, error)) return false;
    place->port = address.port;
    return true;
}

static bool accept_invitation(BatchLink *b, const Role *role, const Invitation *invitation,
                              RankPlace *place, Error *error) {
    Network *n = &b->network;
    *n = (Network){.run = role->network.run, .folder = role->network.folder};
    place->host = host_name();
    /* A container may have the host's name, and a /tmp of its own. */
    place->local =
        strcmp(place->host.text, invitation->host.text) == 0 && path_exists(n->folder.text);
    if (*invitation->loaders_key && !keyring_generate(&n->keyring, error)) return false;
    copy_own_key(&n->keyring, place->key);
    const bool tcp = *place->key != '\0';

    SCOPED(buffer_free) Buffer loaders = {0};
    if (tcp && !(keyring_add(&n->keyring, loaders_key, bytes_of(invitation->loaders_key), error) &&
                 list_listening_loaders(&role->config, place->local, &loaders, error)))
        return false;
    const Route route = {.local = place->local,
                         .rank = (int)role->instance,
                         .destinations = (const void *)loaders.data,
                         .destination_count = loaders.size / sizeof(Destination)};
    return network_start(n, error) && link_open_ranks(&b->link, n, &route, END_OF_RANK, error) &&
           (!tcp || listen_for_loaders(b, &role->config, place, error));
}

bool batch_link_open(BatchLink *b, const Role *role, ProcessGroup *group, Error *error) {
    const int rank = process_group_rank(group);
    bool ok = rank > 0 || link_serve(&b->link, &role->network, CHANNEL_BATCHES, error);
    b->ranks = (int)role->config.run.ranks;
    if (!group->comm) return ok;

    Invitation invitation = {0};
    ok = ok && (b->places = allocate((size_t)b->ranks, sizeof *b->places, error)) &&
         (rank > 0 || invite(b, &invitation, error));
    if (!process_group_all_ok(group, ok, error) || !ok) return false;
    group->comm->broadcast(COMM_CONTROL, 0, &invitation, sizeof invitation);
    b->attempt = invitation.attempt;
    ok = rank == 0 || accept_invitation(b, role, &invitation, &b->places[rank], error);
    if (!process_group_all_ok(group, ok, error)) return false;
    process_group_gather(group, b->places, sizeof *b->places);
    return true;
}

void batch_link_close(BatchLink *b) {
    link_close(&b->link);
    network_stop(&b->network);
    keyring_free(&b->loaders);
    free(b->places);
}

/* A loader that names no attempt serves only the first rank. */
bool batch_link_is_outdated(const BatchLink *b) {
    return field_text(b->link.fields, "attempt").size > 0 &&
           field_hash(b->link.fields, "attempt") != b->attempt;
}

static void append_place(const RankPlace *place, Buffer *list) {
    SCOPED(buffer_free) Buffer addresses = {0};
    for (int i = 0; i < place->addresses.count; i++)
        list_append(&addresses, place->addresses.text[i]);
    Message entry = {0};
    message_put_integer(&entry, "local", place->local);
    message_put_integer(&entry, "port", place->port);
    message_put_text(&entry, "key", bytes_of(place->key));
    message_put_text(&entry, "addresses", buffer_bytes(&addresses));
    buffer_append(list, entry.bytes.data, entry.bytes.size);
    list->failed |= addresses.failed || entry.bytes.failed;
    buffer_free(&entry.bytes);
}

void batch_link_send_ranks(BatchLink *b) {
    SCOPED(buffer_free) Buffer list = {0};
    for (int rank = 1; rank < b->ranks; rank++) append_place(&b->places[rank], &list);
    if (list.failed) return;
    Message message = link_message(&b->link, "ranks");
    message_put_hash(&message, "attempt", b->attempt);
    message_put_text(&message, "secret", bytes_of(b->loaders.secret));
    message_put_data(&message, "ranks", buffer_bytes(&list));
    link_send(&b->link, &b->link.sender, &message);
}

Label batch_link_place(const BatchLink *b, int rank) {
    const RankPlace *place = &b->places[rank];
    return place->port > 0 ? label_format("%s, TCP port %d", place->host.text, place->port)
                           : label_format("%s", place->host.text);
}
