#include "tests/unit/unit.h"

#include "common/base/files.h"
#include "common/base/random.h"
#include "common/metrics/line_reader.h"
#include "logger/record_keys.h"
#include "logger/report/series.h"
#include "logger/rewritable_file.h"

#include <math.h>
#include <unistd.h>

static double value_at(int64_t step) {
    return random_unit(random_at(5, (uint64_t)step));
}

TEST(a_series_keeps_each_stretchs_mean_and_extremes_in_any_order) {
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
        const Stretch *s = &series_stretches(&series)[i];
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
    buffer_free(&series.stretches);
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
            assert_true(series_stretches(&series)[i].last_step < cut);
            high = fmax(high, series_stretches(&series)[i].high.value);
            mean = fmax(mean, series_stretches(&series)[i].mean);
        }
        assert_true(cut > 40 ? high == 1000 : high == 1 && mean == 1);
        buffer_free(&series.stretches);
    }
}

static Path scratch_file(void) {
    return path_format("%s/millrace-unit-logger-%d", path_temporary(), getpid());
}

TEST(a_mirror_ends_as_what_was_written_whatever_it_held) {
    enum { SIZE = 200000, PIECE = 1000 };
    static char wanted[SIZE], held[SIZE + 10];
    for (size_t i = 0; i < SIZE; i++) wanted[i] = (char)random_at(2, i);
    const struct {
        size_t size, damage;
    } cases[] = {{0, 0}, {70001, SIZE}, {SIZE, SIZE}, {SIZE + 10, SIZE}, {SIZE, 0}, {SIZE, 131072}};
    for (size_t c = 0; c < LENGTH(cases); c++) {
        Error error;
        Mirror mirror;
        Mapping result;
        memcpy(held, wanted, SIZE);
        held[cases[c].damage] ^= 1;
        assert_true(file_replace(scratch_file().text, (Bytes){held, cases[c].size}, &error));
        assert_true(mirror_open(&mirror, scratch_file().text, &error));
        for (size_t at = 0; at < SIZE; at += PIECE) {
            mirror_write(&mirror, wanted + at, PIECE);
            assert_true(mirror_check(&mirror, &error));
            if (cases[c].damage == SIZE)
                assert_true(lseek(mirror.descriptor, 0, SEEK_END) >= (off_t)cases[c].size);
        }
        assert_true(mirror_flush(&mirror, true, &error));
        mirror_close(&mirror);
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
    Lines lines;
    Bytes line;
    Error error;
    lines_open(&lines, scratch_file().text);
    assert_false(lines_next(&lines, &line));
    append_to_scratch("one\ntw");
    assert_true(lines_next(&lines, &line) && bytes_equal(line, "one"));
    assert_false(lines_next(&lines, &line));
    append_to_scratch("o\n");
    assert_true(lines_next(&lines, &line) && bytes_equal(line, "two"));
    assert_true(lines_check(&lines, &error));
    lines_close(&lines);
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

TEST(a_row_is_written_exactly_as_jansson_writes_it) {
    Buffer ours = {0}, theirs = {0};
    for (uint64_t i = 0; i < 100000; i++) {
        const uint64_t bits = random_at(3, i);
        const double power = pow(10, (double)(i % 23) - 6), any = (random_unit(bits) - 0.5) * power;
        json_t *row = json_pack("{sf sf sf sf sf sf sI ss sn}", "any", any, "float",
                                (double)(float)any, "short", round(any * 1000) / 1000, "power",
                                power, "below", power * (1 - (double)(i / 23 % 64) * 0x1p-53),
                                "above", power * (1 + (double)(i / 23 % 64) * 0x1p-52), "\"\\\x1b",
                                (json_int_t)(bits >> i % 64), "t\u00e9", "a\n<", "");
        buffer_clear(&ours);
        buffer_clear(&theirs);
        json_append_row(&ours, row);
        json_append(&theirs, row, 0);
        assert_false(theirs.failed);
        assert_string_equal(buffer_text(&ours), buffer_text(&theirs));
        json_decref(row);
    }
    buffer_free(&ours);
    buffer_free(&theirs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_series_keeps_each_stretchs_mean_and_extremes_in_any_order),
        cmocka_unit_test(a_cut_forgets_a_spike_after_it_and_keeps_one_before),
        cmocka_unit_test(a_mirror_ends_as_what_was_written_whatever_it_held),
        cmocka_unit_test(a_line_is_read_only_once_it_is_whole),
        cmocka_unit_test(a_row_is_written_exactly_as_jansson_writes_it),
        cmocka_unit_test(only_a_sound_histogram_is_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
