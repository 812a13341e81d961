/* A TensorBoard event file: an event per record, with its scalars, texts and histograms. */
#include "common/base/text.h"
#include "logger/protobuf.h"
#include "logger/record_keys.h"
#include "logger/rewritable_file.h"
#include "logger/sink.h"

#include <errno.h>
#include <logger/tensorboard.pb-c.h>
#include <math.h>
#include <unistd.h>

typedef struct {
    const Run *run;
    Mirror file; /* closed until the first record */
    int64_t trained;
    uint32_t remainders[256];
    Buffer summary, event, tag, text;
} Board;

/* CRC-32C, which zlib lacks, masked as TFRecord files have it. */
static void tabulate_checksum(Board *b) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++) remainder = remainder >> 1 ^ (remainder & 1) * 0x82f63b78;
        b->remainders[byte] = remainder;
    }
}

static void write_checked(Board *b, const void *data, size_t size) {
    uint32_t sum = UINT32_MAX;
    for (size_t i = 0; i < size; i++)
        sum = sum >> 8 ^ b->remainders[(sum ^ ((const uint8_t *)data)[i]) & 0xff];
    sum = ~sum;
    mirror_write(&b->file, data, size);
    mirror_write_number(&b->file, (sum >> 15 | sum << 17) + 0xa282ead8, 4);
}

static bool write_event(Board *b, const Tb__Event *event, Error *error) {
    buffer_clear(&b->event);
    protobuf_append(&b->event, &event->base);
    if (b->event.failed || b->summary.failed) return FAIL_MEMORY(error);
    uint8_t length[8];
    for (size_t i = 0; i < sizeof length; i++)
        length[i] = (uint8_t)((uint64_t)b->event.size >> 8 * i);
    write_checked(b, length, sizeof length);
    write_checked(b, b->event.data, b->event.size);
    return mirror_check(&b->file, error);
}

static void add_value(Board *b, const char *tag, Tb__Value *value) {
    Tb__Summary summary = TB__SUMMARY__INIT;
    summary.value = value;
    value->tag = protobuf_text(tag);
    protobuf_append(&b->summary, &summary.base);
}

static void add_scalar(Board *b, const char *tag, double number) {
    Tb__Value value = TB__VALUE__INIT;
    value.has_simple_value = true;
    value.simple_value = (float)number;
    add_value(b, tag, &value);
}

static void add_histogram(Board *b, RowHistogram *h) {
    Tb__Histogram histogram = TB__HISTOGRAM__INIT;
    histogram.min = h->edges[0];
    histogram.max = h->edges[h->bins];
    histogram.n_counts = histogram.n_right_edges = h->bins;
    histogram.counts = h->counts;
    histogram.right_edges = h->edges + 1;
    for (size_t i = 0; i < h->bins; i++) {
        double middle = (h->edges[i] + h->edges[i + 1]) / 2;
        histogram.count += h->counts[i];
        histogram.sum += h->counts[i] * middle;
        histogram.sum_squares += h->counts[i] * middle * middle;
    }
    Tb__Value value = TB__VALUE__INIT;
    value.histogram = &histogram;
    add_value(b, h->name, &value);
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

static void add_text(Board *b, const char *tag, Bytes text) {
    buffer_clear(&b->text);
    append_fenced(&b->text, text);
    b->summary.failed |= b->text.failed;
    Tb__Plugin plugin = TB__PLUGIN__INIT;
    plugin.name = protobuf_text("text");
    Tb__Metadata metadata = TB__METADATA__INIT;
    metadata.plugin = &plugin;
    Tb__Tensor tensor = TB__TENSOR__INIT;
    tensor.text = protobuf_bytes(buffer_bytes(&b->text));
    Tb__Value value = TB__VALUE__INIT;
    value.metadata = &metadata;
    value.tensor = &tensor;
    add_value(b, tag, &value);
}

static bool board_wanted(const Config *config) {
    return config->log.tensorboard;
}

static bool board_open(void *state, const Run *run, Error *error) {
    Board *b = state;
    (void)error;
    b->run = run;
    tabulate_checksum(b);
    return true;
}

static Path file_path(const Board *b, const char *time) {
    return path_format("%s/tensorboard/events.out.tfevents.%s.millrace", b->run->folder, time);
}

/* An open TensorBoard moves on only to a name that sorts later. The time of the run's first record
 * gives one after --fresh, and the same one on a resume. */
static bool begin_file(Board *b, double time, Error *error) {
    Tb__Event version = TB__EVENT__INIT, start = TB__EVENT__INIT;
    Tb__SessionLog session = TB__SESSION_LOG__INIT;
    version.wall_time = start.wall_time = time;
    /* Under version 1, a late evaluation would erase the training steps after it. */
    version.has_file_version = true;
    version.file_version = protobuf_text("brain.Event:2");
    /* A start at step 0 makes a reader forget the earlier run, unless it is the first one it sees.
     */
    start.session_log = &session;
    const Path stamp = path_format("%014.3f", fmin(time, 9999999999));
    return mirror_open(&b->file, file_path(b, stamp.text).text, error) &&
           write_event(b, &version, error) && write_event(b, &start, error) &&
           write_event(b, &start, error);
}

static bool board_write(void *state, json_t *row, Error *error) {
    Board *b = state;
    const char *key;
    const json_t *value;
    const double time = fmax(0, json_get_real(row, "time"));
    if (!b->file.open && !begin_file(b, time, error)) return false;
    buffer_clear(&b->summary);
    json_object_foreach (row, key, value) {
        RowHistogram histogram;
        if (key_is_stamp(key)) continue;
        if (histogram_parse(&histogram, key, value))
            add_histogram(b, &histogram);
        else if (json_is_string(value))
            add_text(b, row_curve(row, key, &b->tag), json_bytes(value));
        else
            add_scalar(b, row_curve(row, key, &b->tag), json_measure(value));
    }
    Tb__Event event = TB__EVENT__INIT;
    event.wall_time = time;
    event.step = row_step(row, &b->trained);
    event.has_summary = true;
    event.summary = protobuf_bytes(buffer_bytes(&b->summary));
    return write_event(b, &event, error);
}

static bool board_flush(void *state, bool last, Error *error) {
    Board *b = state;
    if (!b->file.open) return true;
    /* The same events under a name without a time would be shown twice. */
    const Path timeless = file_path(b, "0");
    return mirror_flush(&b->file, last, error) &&
           (!path_exists(timeless.text) || unlink(timeless.text) == 0 || errno == ENOENT ||
            FAIL_ERRNO(error, FAILURE, "cannot remove %s", path_short(timeless.text)));
}

static void board_close(void *state) {
    Board *b = state;
    mirror_close(&b->file);
    buffer_free(&b->summary);
    buffer_free(&b->event);
    buffer_free(&b->tag);
    buffer_free(&b->text);
}

const Sink tensorboard_sink = {.name = "TensorBoard",
                               .remedy = "report",
                               .lock = "tensorboard.lock",
                               .size = sizeof(Board),
                               .wanted = board_wanted,
                               .open = board_open,
                               .write = board_write,
                               .flush = board_flush,
                               .close = board_close};
