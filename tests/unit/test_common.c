#include "common/base/list.h"
#include "common/base/number.h"
#include "common/base/random.h"
#include "common/config/keys.h"
#include "common/data/readers/input_files.h"
#include "common/metrics/spool.h"
#include "common/net/message.h"
#include "tests/unit/unit.h"

#include <unistd.h>

TEST(a_permutation_visits_every_index_once) {
    for (uint64_t count = 1; count < 300; count++) {
        int visits[300] = {0};
        for (uint64_t i = 0; i < count; i++) visits[random_permute(count, i, count)]++;
        for (uint64_t i = 0; i < count; i++) assert_int_equal(visits[i], 1);
    }
    assert_true(random_permute(1, 5, UINT64_C(5) << 40) < UINT64_C(5) << 40);
}

TEST(a_permutation_sends_an_index_anywhere_alike) {
    int landings[7] = {0};
    for (uint64_t key = 0; key < 70000; key++) landings[random_permute(key, 2, 7)]++;
    for (int i = 0; i < 7; i++) assert_in_range(landings[i], 9600, 10400);
}

TEST(numbers_read_as_people_write_them) {
    static const char *const same[] = {"2000", "2_000", "2e3", "+2000", "2.0E3"};
    static const char *const refused[] = {
        "", "2,000", "2.000", "_2", "2k", "0x10", "1e-1", "nan", "99999999999999999999"};
    int64_t value;
    for (size_t i = 0; i < LENGTH(same); i++)
        assert_true(text_to_integer(same[i], &value) && value == 2000);
    for (size_t i = 0; i < LENGTH(refused); i++) assert_false(text_to_integer(refused[i], &value));
}

TEST(labels) {
    assert_string_equal(label_count(-100000).text, "-100,000");
    assert_string_equal(label_count(999).text, "999");
    assert_string_equal(label_bytes(999700).text, "1.0 MB");
    assert_string_equal(label_duration(3725).text, "1:02:05");
    assert_string_equal(label_real(1e-8).text, "1.0e-08");
    assert_string_equal(label_real(0.1 + 0.2).text, "0.30000000000000004");
}

/* A path that is too long, and that names `folder` once it is cut and tidied. */
static Buffer padded(const char *folder, const char *padding) {
    Buffer path = {0};
    buffer_printf(&path, "%s/", folder);
    while (path.size < 2 * (size_t)PATH_MAX) buffer_printf(&path, "%s", padding);
    buffer_printf(&path, "file");
    return path;
}

TEST(a_path_that_is_too_long_never_names_another_file) {
    Buffer texts[] = {padded("/tmp", "/"), padded("/tmp", "./"), padded(".", "./"),
                      padded("", "*")};
    for (size_t i = 0; i < LENGTH(texts); i++) {
        const char *text = texts[i].data;
        const Path cut = path_format("%s", text);
        assert_false(path_exists(path_absolute(text).text) ||
                     path_exists(path_absolute(cut.text).text));
        assert_false(path_exists(path_parent(cut.text).text) || path_exists(path_name(cut.text)));
        assert_null(path_within(cut.text, "/tmp"));
        assert_int_equal(file_unnamed(text), -1);

        Error error;
        Buffer paths = {0};
        assert_false(paths_expand(text, &paths, &error));
        assert_non_null(strstr(error.message, "is too long; the limit is 4095 bytes"));
        assert_false(folder_create(text, &error));
        assert_non_null(strstr(error.message, ": File name too long"));
        buffer_free(&texts[i]);
    }
}

TEST(a_list_item_fits_a_path_or_is_refused) {
    Buffer list = {0};
    Error error;
    buffer_printf(&list, "first\n%0*d", PATH_MAX - 1, 0);
    assert_true(list_check(list.data, "the tag", &error));
    buffer_printf(&list, "0\nlast");
    assert_false(list_check(list.data, "the tag", &error));
    buffer_free(&list);
}

TEST(a_long_message_keeps_its_start_and_its_cause) {
    Error error;
    error_set(&error, BAD_INPUT, "%0*d is wrong", 5000, 0);
    error_set(&error, error.kind, "%s; mend it", error.message);
    error_prefix(&error, "name");
    assert_true(bytes_start_with(bytes_of(error.message), "name: 000"));
    assert_true(path_ends_with(error.message, "000 is wrong; mend it") && error.kind == BAD_INPUT);
}

static bool override(Config *config, const char *assignment, Error *error) {
    Path copy = path_format("%s", assignment);
    return config_override(config, &(char *){copy.text}, 1, error);
}

TEST(overrides_are_yaml_but_text_needs_no_quotes) {
    Config c;
    Error error;
    assert_true(config_key_count <= MAX_KEYS);
    assert_true(config_load(&c, NULL, &error));
    assert_true(override(&c, "eval.prompt=ROMEO: # 1", &error));
    assert_string_equal(c.eval.prompt, "ROMEO: # 1");
    assert_true(override(&c, "eval.prompt=\"a\\n\"", &error));
    assert_string_equal(c.eval.prompt, "a\n");
    assert_true(override(&c, "train.betas=[0.5, 95e-2]", &error) && c.train.betas[1] == 0.95);
    assert_true(override(&c, "train.betas=", &error) && c.train.betas[1] == 0.99);
    assert_true(override(&c, "checkpoint.async=No", &error) && c.checkpoint.async == 0);
    assert_true(override(&c, "eval.batches=ALL", &error) && c.eval.batches == AUTO);
    assert_true(override(&c, "data.order=Shuffle", &error));
    assert_string_equal(c.data.order, "shuffle");
    assert_false(override(&c, "eval.batches=-1", &error));
    assert_false(override(&c, "eval.prompt='unclosed", &error));
    config_free(&c);
}

TEST(a_spool_keeps_whole_unacknowledged_records_across_a_crash) {
    char path[] = "/tmp/millrace-spool-XXXXXX";
    close(mkstemp(path));
    Spool spool;
    Error error;
    Message record = {0};
    Buffer peeked = {0};
    message_put_integer(&record, "step", 1234567);
    assert_true(spool_open(&spool, path, &error) && spool.attempt == 0 &&
                spool_set_attempt(&spool, 1, &error));
    for (int i = 0; i < 50000; i++) assert_true(spool_append(&spool, buffer_bytes(&record.bytes)));
    assert_true(spool_append(&spool, (Bytes){record.bytes.data, 5}));
    spool_close(&spool);

    assert_true(spool_open(&spool, path, &error) && spool.attempt == 2);
    assert_true(spool_append(&spool, buffer_bytes(&record.bytes)));
    size_t total = 0;
    do {
        spool_peek(&spool, &peeked);
        assert_int_equal(peeked.size % record.bytes.size, 0);
        spool_pop(&spool, peeked.size);
        total += peeked.size;
    } while (peeked.size > 0);
    assert_int_equal(total, 50001 * record.bytes.size);
    assert_int_equal(lseek(spool.descriptor, 0, SEEK_END), 16);
    spool_close(&spool);
    buffer_free(&peeked);
    buffer_free(&record.bytes);
    unlink(path);
}

/* A map with one field, whose value is given. */
static bool unpacks(Bytes value, size_t nils) {
    Buffer map = {0};
    buffer_append(&map, "\x81\xa1k", 3);
    buffer_append(&map, value.data, value.size);
    memset(buffer_extend(&map, nils), 0xc0, nils);
    Bytes rest = buffer_bytes(&map);
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    const bool whole = message_unpack(&unpacked, &rest) && rest.size == 0;
    msgpack_unpacked_destroy(&unpacked);
    buffer_free(&map);
    return whole;
}

TEST(a_message_holds_what_it_claims_and_at_most_the_limit) {
    assert_true(unpacks((Bytes){"\xdd\0\3\xff\xfd", 5}, MOST_MESSAGE_VALUES - 3));
    assert_false(unpacks((Bytes){"\xdd\0\3\xff\xfe", 5}, MOST_MESSAGE_VALUES - 2));
    assert_true(unpacks((Bytes){"\xdf\0\0\0\2", 5}, 4));
    assert_false(unpacks((Bytes){"\xdf\0\0\0\2", 5}, 3));
    char nested[100 * 5];
    for (size_t at = 0; at < sizeof nested; at++) nested[at] = at % 5 ? '\xff' : '\xdf';
    assert_false(unpacks((Bytes){nested, sizeof nested}, 0));
    memset(nested, 0x91, sizeof nested);
    assert_true(unpacks((Bytes){nested, 30}, 1));
    assert_false(unpacks((Bytes){nested, sizeof nested}, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_permutation_visits_every_index_once),
        cmocka_unit_test(a_permutation_sends_an_index_anywhere_alike),
        cmocka_unit_test(numbers_read_as_people_write_them),
        cmocka_unit_test(labels),
        cmocka_unit_test(a_path_that_is_too_long_never_names_another_file),
        cmocka_unit_test(a_list_item_fits_a_path_or_is_refused),
        cmocka_unit_test(a_long_message_keeps_its_start_and_its_cause),
        cmocka_unit_test(overrides_are_yaml_but_text_needs_no_quotes),
        cmocka_unit_test(a_spool_keeps_whole_unacknowledged_records_across_a_crash),
        cmocka_unit_test(a_message_holds_what_it_claims_and_at_most_the_limit),
    };
    return cmocka_run_group_tests_name("common", tests, NULL, NULL);
}
