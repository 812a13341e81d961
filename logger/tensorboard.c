/* A TensorBoard event file: an event per record, with its scalars, texts and histograms. */
#include "common/base/files.h"
#include "common/base/text.h"
#include "logger/protobuf.h"
#include "logger/record_keys.h"
#include "logger/rewritable_file.h"
#include "logger/sink.h"

#include <endian.h>
#include <logger/tensorboard.pb-c.h>
#include <math.h>

enum { SESSION_START = 1, DT_STRING = 7 };

typedef struct {
    const Run *run;
    RewritableFile file; /* closed until the first record */
    int64_t trainer_step;
    uint32_t crc_table[256];
    Buffer summary, event, tag, text;
} TensorBoard;

/* CRC-32C, which zlib lacks, masked as TFRecord files have it. */
static void fill_crc_table(TensorBoard *b) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++) remainder = remainder >> 1 ^ (remainder & 1) * 0x82f63b78;
        b->crc_table[byte] = remainder;
    }
}

static void write_checked(TensorBoard *b, const void *data, size_t size) {
    uint32_t sum = UINT32_MAX;
    for (size_t i = 0; i < size; i++)
        sum = sum >> 8 ^ b->crc_table[(sum ^ ((const uint8_t *)data)[i]) & 0xff];
    sum = ~sum;
    const uint32_t masked = htole32((sum >> 15 | sum << 17) + 0xa282ead8);
    rewritable_write(&b->file, data, size);
    rewritable_write(&b->file, &masked, sizeof masked);
}

static bool write_event(TensorBoard *b, const Tb__Event *event, Error *error) {
    buffer_clear(&b->event);
    protobuf_append(&b->event, &event->base);
    if (b->event.failed || b->summary.failed) return FAIL_MEMORY(error);
    const uint64_t length = htole64(b->event.size);
    write_checked(b, &length, sizeof length);
    write_checked(b, b->event.data, b->event.size);
    return rewritable_spill(&b->file, error);
}

static void add_value(TensorBoard *b, const char *tag, Tb__Value value) {
    value.tag = protobuf_text(tag);
    protobuf_append(&b->summary, &(Tb__Summary){PROTOBUF(tb__summary), .value = &value}.base);
}

static void add_scalar(TensorBoard *b, const char *tag, float number) {
    add_value(b, tag,
              (Tb__Value){PROTOBUF(tb__value), .has_simple_value = true, .simple_value = number});
}

static void add_histogram(TensorBoard *b, RowHistogram *h) {
    Tb__Histogram histogram = {PROTOBUF(tb__histogram),    .min = h->edges[0],
                               .max = h->edges[h->bins],   .n_counts = h->bins,
                               .counts = h->counts,        .n_right_edges = h->bins,
                               .right_edges = h->edges + 1};
    for (size_t i = 0; i < h->bins; i++) {
        double middle = (h->edges[i] + h->edges[i + 1]) / 2;
        histogram.count += h->counts[i];
        histogram.sum += h->counts[i] * middle;
        histogram.sum_squares += h->counts[i] * middle * middle;
    }
    add_value(b, h->name, (Tb__Value){PROTOBUF(tb__value), .histogram = &histogram});
}

/* TensorBoard renders text as Markdown, so it goes in a code block that it cannot close. */
static void append_fenced(Buffer *out, Bytes text) {
    size_t fence = 3;
    for (size_t i = 0, run = 0; i < text.size; i++) {
        run = text.data[i] == '`' ? run + 1 : 0;
        if (run >= fence) fence = run + 1;
    }
    for (size_t i = 0; i < fence; i++) buffer_append(out, "`", 1);
    buffer_append(out, "\n", 1);
    text_append_visible(out, text, true);
    buffer_append(out, "\n", 1);
    for (size_t i = 0; i < fence; i++) buffer_append(out, "`", 1);
}

static void add_text(TensorBoard *b, const char *tag, Bytes text) {
    buffer_clear(&b->text);
    append_fenced(&b->text, text);
    b->summary.failed |= b->text.failed;
    Tb__Plugin plugin = {PROTOBUF(tb__plugin), .name = protobuf_text("text")};
    Tb__Metadata metadata = {PROTOBUF(tb__metadata), .plugin = &plugin};
    Tb__Tensor tensor = {PROTOBUF(tb__tensor), .type = DT_STRING,
                         .text = protobuf_bytes(buffer_bytes(&b->text))};
    add_value(b, tag, (Tb__Value){PROTOBUF(tb__value), .metadata = &metadata, .tensor = &tensor});
}

static bool tensorboard_wanted(const Config *config) {
    return config->log.tensorboard;
}

static bool tensorboard_open(void *state, const Run *run, Error *error) {
    TensorBoard *b = state;
    (void)error;
    b->run = run;
    fill_crc_table(b);
    return true;
}

/* An open TensorBoard moves on only to a name that sorts later. The time of the run's first record
 * gives one after --fresh, and the same one on a resume. */
static bool begin_file(TensorBoard *b, double time, Error *error) {
    /* Under version 1, a late evaluation would erase the training steps after it. */
    const Tb__Event version = {PROTOBUF(tb__event), .wall_time = time, .has_file_version = true,
                               .file_version = protobuf_text("brain.Event:2")};
    /* A start at step 0 makes a reader forget the earlier run, unless it is the first it sees. */
    Tb__SessionLog session = {PROTOBUF(tb__session_log), .status = SESSION_START};
    const Tb__Event start = {PROTOBUF(tb__event), .wall_time = time, .session_log = &session};
    const Path path = path_format("%s/tensorboard/events.out.tfevents.%014.3f.millrace",
                                  b->run->folder, fmin(time, 9999999999));
    return rewritable_open(&b->file, path.text, error) && write_event(b, &version, error) &&
           write_event(b, &start, error) && write_event(b, &start, error);
}

static bool tensorboard_write(void *state, json_t *row, Error *error) {
    TensorBoard *b = state;
    const char *key;
    const json_t *value;
    const double time = fmax(0, json_get_real(row, "time"));
    if (!b->file.open && !begin_file(b, time, error)) return false;
    buffer_clear(&b->summary);
    json_object_foreach (row, key, value) {
        RowHistogram histogram;
        if (key_is_metadata(key)) continue;
        if (histogram_parse(&histogram, key, value))
            add_histogram(b, &histogram);
        else if (json_is_string(value))
            add_text(b, row_curve_name(row, key, &b->tag), json_bytes(value));
        else
            add_scalar(b, row_curve_name(row, key, &b->tag), (float)json_metric_value(value));
    }
    const Tb__Event event = {PROTOBUF(tb__event), .wall_time = time,
                             .step = row_step(row, &b->trainer_step), .has_summary = true,
                             .summary = protobuf_bytes(buffer_bytes(&b->summary))};
    return write_event(b, &event, error);
}

static bool tensorboard_flush(void *state, bool last, Error *error) {
    TensorBoard *b = state;
    if (!b->file.open) return true;
    /* A stored run may have the same events under this name, and they would be shown twice. */
    const Path old = path_join(b->run->folder, "tensorboard/events.out.tfevents.0.millrace");
    return rewritable_flush(&b->file, last, error) && tree_clear(old.text, error);
}

static void tensorboard_close(void *state) {
    TensorBoard *b = state;
    rewritable_close(&b->file);
    buffer_free(&b->summary);
    buffer_free(&b->event);
    buffer_free(&b->tag);
    buffer_free(&b->text);
}

const Sink tensorboard_sink = {.name = "TensorBoard",
                               .command = "report",
                               .lock = "tensorboard.lock",
                               .size = sizeof(TensorBoard),
                               .wanted = tensorboard_wanted,
                               .open = tensorboard_open,
                               .write = tensorboard_write,
                               .flush = tensorboard_flush,
                               .close = tensorboard_close};
