#include "loader/server.h"

#include "common/base/hash.h"
#include "common/base/process.h"
#include "common/store/tokens.h"
#include "loader/sampler.h"

#include <inttypes.h>

static const double report_every = 10;

typedef struct {
    Role *role;
    Link link;
    TokenStore store;
    Sampler sampler;
    uint64_t fingerprint;
    Buffer lengths, tokens;

    int64_t step, batches; /* the latest step asked for, and the batches served */
    int64_t recent_tokens;
    double reported;
} Server;

static void say_hello(Server *s) {
    Message hello = link_message(&s->link, "hello");
    message_put_text(&hello, "name",
                     bytes_of(path_format("loader-%" PRId64, s->role->instance).text));
    message_put_hash(&hello, "fingerprint", s->fingerprint);
    link_send(&s->link, NULL, &hello);
}

static bool sample(Server *s, int64_t first, int64_t count, Error *error) {
    const int64_t length = s->sampler.seq_len + 1;
    buffer_clear(&s->lengths);
    buffer_clear(&s->tokens);
    int32_t *lengths = buffer_extend(&s->lengths, (size_t)count * sizeof *lengths);
    int32_t *tokens = buffer_extend(&s->tokens, (size_t)(count * length) * sizeof *tokens);
    if (!lengths || !tokens) return FAIL_MEMORY(error);
    for (int64_t i = 0; i < count; i++) {
        lengths[i] = (int32_t)length;
        if (!store_read(&s->store, sampler_offset(&s->sampler, first + i), length,
                        tokens + i * length, error))
            return false;
    }
    s->recent_tokens += count * s->sampler.seq_len;
    return true;
}

static void answer_request(Server *s) {
    Fields *request = s->link.fields;
    int64_t first = field_count(request, "first"), count = field_count(request, "count");
    if (first < 0 || count < 1 ||
        count > MAX_MESSAGE / (int64_t)sizeof(int32_t) / (s->sampler.seq_len + 2)) {
        link_drop(&s->link, "a request is out of range");
        return;
    }
    if (field_count(request, "step") > s->step) s->step = field_count(request, "step");

    /* The trainer may stop before it needs this batch, so a fault is its to report. */
    Error fault;
    bool ok = sample(s, first, count, &fault);
    Message reply = link_message(&s->link, ok ? "batch" : "fault");
    message_put_integer(&reply, "first", first);
    if (ok) {
        message_put_data(&reply, "lengths", buffer_bytes(&s->lengths));
        message_put_data(&reply, "tokens", buffer_bytes(&s->tokens));
    } else {
        message_put_text(&reply, "reason", bytes_of(fault.message));
    }
    s->batches += link_send(&s->link, NULL, &reply);
}

static void report(Server *s) {
    double now = clock_now();
    Message record = metrics_record(s->role->metrics, s->step);
    message_put_integer(&record, "loader/batches", s->batches);
    message_put_real(&record, "loader/tokens_per_s",
                     (double)s->recent_tokens / (now - s->reported));
    metrics_send(s->role->metrics, &record);
    s->recent_tokens = 0;
    s->reported = now;
}

static bool serve(Server *s, Error *error) {
    /* A hello also tells the trainer that this loader is idle, whatever it thinks it asked for. */
    for (double hello_at = 0; !stop_requested();
         link_wait(&s->link, stop_bell(), hello_at - clock_now())) {
        while (!stop_requested() && link_receive(&s->link)) {
            if (link_received(&s->link, "refuse")) {
                Bytes reason = field_text(s->link.fields, "reason");
                return FAIL(error, BAD_INPUT, "the trainer refuses this loader: %.*s",
                            (int)reason.size, reason.data);
            }
            if (link_received(&s->link, "request"))
                answer_request(s);
            else
                link_drop(&s->link, "its type is unknown");
            hello_at = clock_now() + REPEAT_AFTER;
        }
        if (clock_now() >= hello_at) {
            say_hello(s);
            hello_at = clock_now() + REPEAT_AFTER;
        }
        if (s->recent_tokens > 0 && clock_now() >= s->reported + report_every) report(s);
    }
    report(s);
    return true;
}

bool loader_serve(Role *role, Error *error) {
    const Config *config = &role->config;
    Server s = {.role = role, .reported = clock_now()};
    bool ok = store_open(&s.store, role->plan.train.text, config->data.seq_len, config->model.vocab,
                         error);
    if (ok) {
        s.sampler = (Sampler){order_named(config->data.order), (uint64_t)config->run.seed,
                              s.store.count, config->data.seq_len};
        s.fingerprint = sampling_fingerprint(hash_fingerprint(&s.store.file), config);
        ok = link_connect(&s.link, &role->network, "batches", 64, error) && serve(&s, error);
    }
    link_close(&s.link);
    store_close(&s.store);
    buffer_free(&s.lengths);
    buffer_free(&s.tokens);
    return ok;
}
