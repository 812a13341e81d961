#include "loader/server.h"

#include "common/base/process.h"
#include "common/data/formats/data_format.h"

#include <inttypes.h>

static const double report_every = 10;

typedef struct {
    Role *role;
    Link link;
    Dataset data;
    Sampler sampler;
    uint64_t fingerprint;
    SampleBuffers samples;

    int64_t step, batches; /* the latest step asked for, and the batches served */
    int64_t recent_tokens;
    double reported;
} Server;

static void say_hello(Server *s) {
    Message hello = link_message(&s->link, "hello");
    message_put_text(&hello, "name",
                     bytes_of(label_format("loader-%" PRId64, s->role->instance).text));
    message_put_hash(&hello, "fingerprint", s->fingerprint);
    link_send(&s->link, NULL, &hello);
}

static void answer_request(Server *s) {
    Fields *request = s->link.fields;
    int64_t first = field_count(request, "first"), count = field_count(request, "count");
    const int64_t largest =
        MAX_MESSAGE / (int64_t)sizeof(int32_t) / (s->role->config.data.seq_len + 2);
    if (first < 0 || count < 1 || count > largest) {
        link_drop(&s->link, "a request is out of range");
        return;
    }
    if (field_count(request, "step") > s->step) s->step = field_count(request, "step");

    /* The trainer may stop before it needs this batch, so a fault is its to report. */
    Error fault;
    bool ok = true;
    samples_clear(&s->samples);
    for (int64_t index = first; ok && index < first + count; index++)
        ok = s->data.format->add_sample(&s->data, &s->sampler, index, &s->samples, &fault);
    Message reply = link_message(&s->link, ok ? "batch" : "fault");
    message_put_integer(&reply, "first", first);
    if (ok) {
        const Buffer *arrays = s->samples.arrays;
        for (int i = 0; i < SAMPLE_ARRAYS && arrays[i].size > 0; i++)
            message_put_data(&reply, sample_array_names[i], buffer_bytes(&arrays[i]));
        s->recent_tokens +=
            id_count(buffer_bytes(&arrays[ARRAY_TOKENS])) - (s->data.format->windows ? count : 0);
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
    message_put_integer(&record, "memory/rss_bytes", memory_resident());
    metrics_send(s->role->metrics, &record);
    s->recent_tokens = 0;
    s->reported = now;
}

static bool serve(Server *s, Error *error) {
    /* A hello also tells the trainer that this loader is idle, whatever it thinks it asked for. */
    for (double hello_at = 0; !stop_requested();
         link_wait(&s->link, stop_event(), hello_at - clock_now())) {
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
    bool ok = dataset_open(&s.data, buffer_text(&role->plan.train), config, true, error);
    if (ok && holdout_kept_count(&s.data.summary.holdout) == 0)
        ok = FAIL(error, BAD_INPUT, "data.train has shrunk since the run began");
    if (ok) {
        s.sampler = (Sampler){.order = order_named(config->data.order),
                              .seed = (uint64_t)config->run.seed,
                              .mixture = s.data.summary.mixture};
        /* A remote role's files are copies, whose times say nothing. */
        const uint64_t stamp = role->plan.remote ? role->plan.stamp : s.data.tokens.stamp;
        s.fingerprint = sampling_fingerprint(s.data.summary.fingerprint, stamp, config);
        ok = link_use(&s.link, &role->network, CHANNEL_BATCHES, 64, error) && serve(&s, error);
    }
    link_close(&s.link);
    dataset_close(&s.data);
    samples_free(&s.samples);
    return ok;
}
