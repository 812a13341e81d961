#include "common/wire/link.h"

#include "common/base/process.h"

#include <errno.h>
#include <math.h>

static bool set_option(Link *link, int option, int value) {
    return zmq_setsockopt(link->socket, option, &value, sizeof value) == 0;
}

static bool link_open(Link *link, const Network *network, const char *channel, bool listening,
                      int queue, Error *error) {
    *link = (Link){.network = network, .channel = channel, .listening = listening};
    link->socket = zmq_socket(network->context, listening ? ZMQ_ROUTER : ZMQ_DEALER);
    zmq_msg_init(&link->frame);
    msgpack_unpacked_init(&link->unpacked);
    Path endpoint = path_format("ipc://%s/%s", network->folder.text, channel);
    /* What must arrive is acknowledged before a link closes; only an answer may still be leaving.
     */
    bool ok =
        link->socket && set_option(link, ZMQ_LINGER, listening ? 500 : 0) &&
        set_option(link, ZMQ_SNDHWM, queue) &&
        zmq_setsockopt(link->socket, ZMQ_MAXMSGSIZE, &(int64_t){MAX_MESSAGE}, sizeof(int64_t)) == 0;
    if (listening)
        ok = ok && set_option(link, ZMQ_ROUTER_MANDATORY, 1) &&
             zmq_bind(link->socket, endpoint.text) == 0;
    else
        ok = ok && set_option(link, ZMQ_RECONNECT_IVL, 5) &&
             set_option(link, ZMQ_RECONNECT_IVL_MAX, 250) &&
             zmq_connect(link->socket, endpoint.text) == 0;
    return ok || FAIL(error, FAILURE, "cannot %s %s: %s", listening ? "listen on" : "connect to",
                      endpoint.text, zmq_strerror(errno));
}

bool link_listen(Link *link, const Network *network, const char *channel, Error *error) {
    return link_open(link, network, channel, true, 64, error);
}

bool link_connect(Link *link, const Network *network, const char *channel, int queue,
                  Error *error) {
    return link_open(link, network, channel, false, queue, error);
}

void link_close(Link *link) {
    if (!link->socket) return;
    if (link->dropped > 0)
        say("%s: dropped %lld messages in all", link->channel, (long long)link->dropped);
    msgpack_unpacked_destroy(&link->unpacked);
    zmq_msg_close(&link->frame);
    zmq_close(link->socket);
    *link = (Link){0};
}

Message link_message(const Link *link, const char *type) {
    Message message = {0};
    message_put_integer(&message, "version", PROTOCOL_VERSION);
    message_put_text(&message, "run", bytes_of(link->network->run));
    message_put_text(&message, "type", bytes_of(type));
    return message;
}

bool link_send(Link *link, const Peer *to, Message *message) {
    bool sent =
        !message->bytes.failed &&
        (!to || zmq_send(link->socket, to->id, to->size, ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0) &&
        zmq_send(link->socket, message->bytes.data, message->bytes.size, ZMQ_DONTWAIT) >= 0;
    buffer_free(&message->bytes);
    return sent;
}

void link_drop(Link *link, const char *why) {
    if (link->dropped++ < 10) say("%s: dropped a message: %s", link->channel, why);
}

/* Leaves the last frame in `link->frame`, and returns how many there were. */
static int receive_frames(Link *link) {
    int count = 0;
    while (count == 0 || zmq_msg_more(&link->frame)) {
        if (zmq_msg_recv(&link->frame, link->socket, ZMQ_DONTWAIT) < 0) {
            if (errno == EINTR) continue;
            break;
        }
        if (count++ > 0 || !link->listening) continue;
        link->sender.size = (unsigned char)zmq_msg_size(&link->frame);
        memcpy(link->sender.id, zmq_msg_data(&link->frame), link->sender.size);
    }
    return count;
}

bool link_receive(Link *link) {
    link->fields = &link->unpacked.data;
    for (int frames; (frames = receive_frames(link)) > 0;) {
        Bytes body = {zmq_msg_data(&link->frame), zmq_msg_size(&link->frame)};
        if (frames != 1 + link->listening || !message_unpack(&link->unpacked, &body) ||
            body.size > 0)
            link_drop(link, "it is not one MessagePack map");
        else if (field_count(link->fields, "version") != PROTOCOL_VERSION)
            link_drop(link, path_format(
                                "it has protocol version %lld, not %d; run one release everywhere",
                                (long long)field_count(link->fields, "version"), PROTOCOL_VERSION)
                                .text);
        else if (!bytes_equal(field_text(link->fields, "run"), link->network->run))
            link_drop(link, "it belongs to another run");
        else
            return true;
    }
    return false;
}

bool link_received(const Link *link, const char *type) {
    return bytes_equal(field_text(link->fields, "type"), type);
}

void link_wait(Link *link, int bell, double seconds) {
    zmq_pollitem_t items[] = {{.socket = link->socket, .events = ZMQ_POLLIN},
                              {.fd = bell, .events = ZMQ_POLLIN}};
    (void)zmq_poll(items, bell >= 0 ? 2 : 1, lround(ceil(1000 * fmin(fmax(seconds, 0), PULSE))));
}
