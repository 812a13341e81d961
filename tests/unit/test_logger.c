#include "tests/unit/unit.h"

#include "common/base/files.h"
#include "common/base/random.h"
#include "common/metrics/line_reader.h"
#include "common/metrics/spool.h"
#include "logger/journal.h"
#include "logger/record_keys.h"
#include "logger/report/series.h"
#include "logger/rewritable_file.h"

#include <errno.h>
#include <math.h>
#include <sys/syscall.h>
#include <unistd.h>

static double value_at(int64_t step) {
    return random_unit(random_at(5, (uint64_t)step));
}

TEST(a_series_keeps_each_ranges_mean_and_extremes_in_any_order) {
    enum { STEPS = 5000, LIMIT = 37 };
    Series series = {0};
    for (uint64_t i = 0; i < STEPS; i++) {
        int64_t step = (int64_t)random_permute(1, i, STEPS);
        series_put(&series, (Point){step, value_at(step)});
        series_limit(&series, LIMIT);
    }
    assert_in_range(series_size(&series), LIMIT / 2, LIMIT);
    assert_int_equal(series.latest.step, STEPS - 1);
    int64_t step = 0;
    for (size_t i = 0; i < series_size(&series); i++) {
        const StepRange *s = &series_ranges(&series)[i];
        double sum = 0, low = INFINITY, high = -INFINITY;
        assert_int_equal(s->first.step, step);
        for (; step <= s->last_step; step++) {
            sum += value_at(step);
            low = fmin(low, value_at(step));
            high = fmax(high, value_at(step));
        }
        assert_true(fabs(s->mean - sum / (double)(step - s->first.step)) < 1e-12);
        assert_true(s->low.value == low && value_at(s->low.step) == low);
        assert_true(s->high.value == high && value_at(s->high.step) == high);
    }
    assert_int_equal(step, STEPS);
    buffer_free(&series.ranges);
}

TEST(a_cut_forgets_a_spike_after_it_and_keeps_one_before) {
    for (int64_t cut = 0; cut < 70; cut++) {
        Series series = {0};
        for (int64_t step = 0; step < 64; step++)
            series_put(&series, (Point){step, step == 40 ? 1000 : 1});
        series_limit(&series, 4);
        series_cut(&series, cut);
        double high = 1, mean = 1;
        for (size_t i = 0; i < series_size(&series); i++) {
            assert_true(series_ranges(&series)[i].last_step < cut);
            high = fmax(high, series_ranges(&series)[i].high.value);
            mean = fmax(mean, series_ranges(&series)[i].mean);
        }
        assert_true(cut > 40 ? high == 1000 : high == 1 && mean == 1);
        buffer_free(&series.ranges);
    }
}

static Path scratch_file(void) {
    return path_format("%s/millrace-unit-logger-%d", path_temporary(), getpid());
}

TEST(a_rewritable_ends_as_what_was_written_whatever_it_held) {
    enum { SIZE = 200000, PIECE = 1000 };
    static char wanted[SIZE], held[SIZE + 10];
    for (size_t i = 0; i < SIZE; i++) wanted[i] = (char)random_at(2, i);
    const struct {
        size_t size, damage;
    } cases[] = {{0, 0}, {70001, SIZE}, {SIZE, SIZE}, {SIZE + 10, SIZE}, {SIZE, 0}, {SIZE, 131072}};
    for (size_t c = 0; c < LENGTH(cases); c++) {
        Error error;
        RewritableFile file;
        Mapping result;
        memcpy(held, wanted, SIZE);
        held[cases[c].damage] ^= 1;
        assert_true(file_replace(scratch_file().text, (Bytes){held, cases[c].size}, &error));
        assert_true(rewritable_open(&file, scratch_file().text, &error));
        for (size_t at = 0; at < SIZE; at += PIECE) {
            rewritable_write(&file, wanted + at, PIECE);
            assert_true(rewritable_spill(&file, &error));
            if (cases[c].damage == SIZE)
                assert_true(lseek(file.descriptor, 0, SEEK_END) >= (off_t)cases[c].size);
        }
        assert_true(rewritable_flush(&file, true, &error));
        rewritable_close(&file);
        assert_true(mapping_open(&result, scratch_file().text, &error));
        assert_int_equal(result.bytes.size, SIZE);
        assert_memory_equal(result.bytes.data, wanted, SIZE);
        mapping_close(&result);
    }
    unlink(scratch_file().text);
}

static void append_to_scratch(const char *text) {
    FILE *file = fopen(scratch_file().text, "ae");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

TEST(a_line_is_read_only_once_it_is_whole) {
    LineReader lines = line_reader_open(path_temporary(), path_name(scratch_file().text));
    Bytes line;
    Error error;
    assert_false(line_reader_next(&lines, &line));
    append_to_scratch("one\ntw");
    assert_true(line_reader_next(&lines, &line) && bytes_equal(line, "one"));
    assert_false(line_reader_next(&lines, &line));
    append_to_scratch("o\n");
    assert_true(line_reader_next(&lines, &line) && bytes_equal(line, "two"));
    assert_true(line_reader_check(&lines, &error));
    line_reader_close(&lines);
    unlink(scratch_file().text);
}

TEST(only_a_sound_histogram_is_one) {
    const char *const texts[] = {"-1 1 2 3", "",        "0 1",     "1 0 5",
                                 "0 1 -5",   "0 inf 5", "0 1 5 x", "-1e308 1e308 5"};
    for (size_t i = 0; i < LENGTH(texts); i++) {
        RowHistogram histogram;
        json_t *text = json_string(texts[i]);
        assert_false(histogram_parse(&histogram, "sample", text));
        assert_int_equal(histogram_parse(&histogram, "histogram/w", text), i == 0);
        json_decref(text);
    }
}

TEST(a_row_is_one_line_with_spaces_and_short_numbers) {
    Message record = {0};
    message_put_integer(&record, "step", 3);
    message_put_text(&record, "source", bytes_of("trainer"));
    message_put_integer(&record, "instance", 0);
    message_put_integer(&record, "attempt", 1);
    message_put_integer(&record, "sequence", 1);
    message_put_real(&record, "time", 1767225600.123);
    message_put_real(&record, "sum", 3.2100000000000004);
    message_put_real(&record, "whole", 2);
    message_put_real(&record, "nan", NAN);
    message_put_text(&record, "a\"b", bytes_of("<\n\xff"));
    Bytes packed = buffer_bytes(&record.bytes);
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    assert_true(message_unpack(&unpacked, &packed));
    json_t *row = journal_row(&unpacked.data);
    Journal journal = {.descriptor = -1};
    assert_true(journal_add(&journal, row));
    assert_false(journal_add(&journal, row));
    assert_string_equal(buffer_text(&journal.pending),
                        "{\"step\": 3, \"source\": \"trainer\", \"instance\": 0, \"attempt\": 1, "
                        "\"sequence\": 1, \"time\": 1767225600.123, \"sum\": 3.21, \"whole\": 2.0, "
                        "\"nan\": null, \"a\\\"b\": \"<\\n\ufffd\"}\n");
    journal_close(&journal);
    json_decref(row);
    msgpack_unpacked_destroy(&unpacked);
    buffer_free(&record.bytes);
}

/* This stands in for libc's, so that reads from an offset on can be made to fail. */
static off_t unreadable_from = INT64_MAX;

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset) {
    if (offset < unreadable_from) return syscall(SYS_pread64, fd, buf, nbytes, offset);
    errno = EIO;
    return -1;
}

TEST(a_spool_that_cannot_be_read_says_why_and_keeps_its_records) {
    static const char content[] = "MRSPOOL1\1\0\0\0\0\0\0\0\x81\xa1k\1";
    const Bytes file = {content, sizeof content - 1};
    Spool spool;
    Error error;
    assert_true(file_replace(scratch_file().text, file, &error));
    for (unreadable_from = 0; unreadable_from <= 16; unreadable_from += 16) {
        assert_false(spool_open(&spool, scratch_file().text, &error));
        assert_int_equal(error.number, EIO);
        spool_close(&spool);
    }
    unreadable_from = INT64_MAX;
    assert_true(spool_open(&spool, scratch_file().text, &error));
    assert_int_equal(spool.end, file.size);
    spool_close(&spool);
    unlink(scratch_file().text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_series_keeps_each_ranges_mean_and_extremes_in_any_order),
        cmocka_unit_test(a_cut_forgets_a_spike_after_it_and_keeps_one_before),
        cmocka_unit_test(a_rewritable_ends_as_what_was_written_whatever_it_held),
        cmocka_unit_test(a_line_is_read_only_once_it_is_whole),
        cmocka_unit_test(a_row_is_one_line_with_spaces_and_short_numbers),
        cmocka_unit_test(a_spool_that_cannot_be_read_says_why_and_keeps_its_records),
        cmocka_unit_test(only_a_sound_histogram_is_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
