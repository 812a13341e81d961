/* Holding out, sampling, masking, telling tokenizers apart, and LMDB's map. */
#include "common/base/number.h"
#include "common/base/random.h"
#include "common/data/formats/data_format.h"
#include "common/tokenizer/load.h"
#include "common/tokenizer/training/reservoir.h"
#include "tests/unit/unit.h"

#include <math.h>

static Error error;

TEST(held_and_kept_samples_divide_the_data_between_them) {
    for (int64_t samples = 1; samples < 40; samples++)
        for (int64_t held = 0; held <= samples; held++) {
            const Holdout h = holdout_of(samples, (double)held, samples);
            int64_t counts[2] = {0};
            for (int64_t i = 0; i < samples; i++) {
                const bool has = holdout_has(&h, i);
                assert_int_equal(
                    has ? holdout_held(&h, counts[1]++) : holdout_kept(&h, counts[0]++), i);
            }
            assert_int_equal(counts[1], held);
        }
    assert_int_equal(holdout_of(1000, 0.1, 0).held, 100);
    assert_int_equal(holdout_of(10, 0.001, 0).held, 1);
}

TEST(no_order_trains_on_a_token_that_is_held_out) {
    enum { TOKENS = 1003, T = 7 };
    const double amounts[] = {0.1, 0.9, 124};
    for (size_t a = 0; a < LENGTH(amounts); a++) {
        const Windows w = windows_of(TOKENS, T, amounts[a], 1);
        bool held[TOKENS] = {false};
        for (int64_t i = 0; i < w.holdout.held; i++)
            memset(held + holdout_held(&w.holdout, i) * w.stride, true, T + 1);
        for (Order order = ORDER_RANDOM; order <= ORDER_SEQUENTIAL; order++)
            for (int64_t sample = 0; sample < 3000; sample++) {
                const int64_t offset =
                    sampler_offset(&(Sampler){.order = order, .seed = 1}, &w, sample);
                assert_true(offset >= 0 && offset + T < TOKENS);
                assert_null(memchr(held + offset, true, T + 1));
            }
    }
}

/* Sentence numbers, as a function of the pair and the side. */
typedef int64_t Sentences(int64_t pair, int side);

typedef struct {
    Sentences *layout;
    int32_t ids[SIDES][3];
} Pairs;

static bool read_pair(void *context, int64_t index, Bytes sides[SIDES], Error *unused) {
    (void)unused;
    Pairs *pairs = context;
    for (int side = 0; side < SIDES; side++) {
        pairs->ids[side][1] = (int32_t)pairs->layout(index, side);
        sides[side] = (Bytes){(const char *)pairs->ids[side], sizeof pairs->ids[side]};
    }
    return true;
}

static int64_t distinct(int64_t pair, int side) {
    return 2 * pair + side;
}

static int64_t listed_twice(int64_t pair, int side) {
    return distinct(pair % 5000, side);
}

static int64_t mostly_yes(int64_t pair, int side) {
    return side == 1 && pair % 5 < 3 ? 1 : distinct(pair, side);
}

static int64_t fifty_languages(int64_t pair, int side) {
    return distinct(side == 1 ? pair % 200 : pair, side);
}

static int64_t chain(int64_t pair, int side) {
    return pair + side;
}

static int64_t at_random(int64_t pair, int side) {
    return (int64_t)random_below(random_at((uint64_t)side, (uint64_t)pair), 4000);
}

static int64_t one_target(int64_t pair, int side) {
    return side == 1 ? 1 : distinct(pair, side);
}

/* Returns the sum of the held pairs' indices. */
static int64_t assert_unseen(const Holdout *h, Sentences *layout) {
    bool *seen = calloc(2 * (size_t)h->samples, sizeof *seen);
    int64_t sum = 0;
    assert_non_null(seen);
    for (int64_t i = 0; i < holdout_kept_count(h); i++) {
        const int64_t pair = holdout_kept(h, i);
        assert_true(pair < h->samples && (i == 0 || pair > holdout_kept(h, i - 1)));
        for (int side = 0; side < SIDES; side++) seen[layout(pair, side)] = true;
    }
    for (int64_t i = 0; i < h->held; i++) {
        const int64_t pair = holdout_held(h, i);
        assert_true(i == 0 || pair > holdout_held(h, i - 1));
        for (int side = 0; side < SIDES; side++) assert_false(seen[layout(pair, side)]);
        sum += pair;
    }
    free(seen);
    return sum;
}

TEST(no_sentence_of_a_held_pair_is_trained_on) {
    /* Stored runs depend on which pairs these are, so the sums never change. */
    static const struct {
        Sentences *layout;
        int64_t samples, wanted, held, left_out, sum;
    } cases[] = {
        {distinct, 10000, 500, 500, 0, 2499934},
        {listed_twice, 10000, 500, 500, 0, 2444300},
        {listed_twice, 10000, 1, 2, 0, 10502},
        {mostly_yes, 10000, 500, 500, 0, 2490614},
        {fifty_languages, 10000, 500, 500, 0, 2499200},
        {chain, 10000, 500, 500, 867, 2427226},
        {at_random, 10000, 500, 500, 1758, 2479633},
        {one_target, 10000, 500, 0, 0, 0},
        /* More than fit in memory at a time. */
        {distinct, 400000, 380000, 380000, 0, 75999629909},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        Pairs pairs = {.layout = cases[i].layout};
        const Holdout wanted = holdout_of(cases[i].samples, (double)cases[i].wanted, 1);
        PairSplit split = pair_split_of(wanted, 200, 0);
        assert_true(pair_split_make(&split, (PairStream){.context = &pairs, .read = read_pair},
                                    path_temporary(), &error));
        const Holdout h = pair_split_holdout(&split);
        assert_int_equal(h.held, cases[i].held);
        assert_int_equal(h.left_out, cases[i].left_out);
        assert_int_equal(assert_unseen(&h, cases[i].layout), cases[i].sum);
        if (cases[i].layout == distinct)
            assert_int_equal(assert_unseen(&wanted, distinct), assert_unseen(&h, distinct));
        pair_split_free(&split);
    }
}

TEST(a_sample_of_sentences_stays_within_its_bytes_and_is_spread_evenly) {
    enum { OFFERED = 100000, SIZE = 10 };
    const size_t limits[] = {SIZE_MAX, 1000 * SIZE + 1}, counts[] = {4000, 1000};
    for (size_t l = 0; l < LENGTH(limits); l++) {
        Reservoir r;
        assert_true(reservoir_create(&r, 4000, limits[l], &error));
        for (int i = 0; i < OFFERED; i++)
            assert_true(reservoir_offer(&r, bytes_of(label_format("%0*d", SIZE, i).text), &error));
        assert_int_equal(r.count, counts[l]);
        assert_int_equal(r.bytes, counts[l] * SIZE);
        double mean = 0;
        for (size_t i = 0; i < r.count; i++) mean += strtod(r.sentences[i], NULL) / (double)r.count;
        assert_true(fabs(mean / OFFERED - 0.5) < 0.03);
        reservoir_free(&r);
    }
}

static bool parses(const char *json, Bytes model) {
    const Mapping files[TOKENIZER_FILES] = {
        [TOKENIZER_JSON] = {.bytes = json ? bytes_of(json) : (Bytes){0}},
        [TOKENIZER_SENTENCEPIECE] = {.bytes = model}};
    Tokenizer *tokenizer = tokenizer_parse(files, "in", &error);
    const bool ok = tokenizer != NULL;
    tokenizer_destroy(tokenizer);
    return ok;
}

TEST(a_sentencepiece_model_is_read_only_where_there_is_no_tokenizer_json) {
    assert_true(
        parses("{\"note\": \"unk_id\", \"model\": {\"type\": \"BPE\", \"vocab\": {\"a\": 0}}}",
               bytes_of("no model")));
    assert_false(parses(NULL, bytes_of("no model")));
    assert_non_null(strstr(error.message, "not a SentencePiece model"));
    /* An empty piece, field 1, and a trainer, field 2, whose algorithm, field 3, is BPE. */
    assert_false(parses(NULL, (Bytes){"\x0a\x00\x12\x02\x18\x02", 6}));
    assert_non_null(strstr(error.message, "must be a unigram one"));
}

TEST(damaged_normalization_rules_are_refused) {
    assert_false(parses(
        "{\"normalizer\": {\"type\": \"Precompiled\", \"precompiled_charsmap\": \"!!!!\"},"
        " \"model\": {\"vocab\": [[\"<s>\"], [\"<pad>\"], [\"</s>\"], [\"<unk>\"], [\"a\", -1]]}}",
        (Bytes){0}));
    assert_non_null(strstr(error.message, "not valid base64"));
}

TEST(masking_has_the_published_rates_and_leaves_special_ids_alone) {
    static const int32_t sentence[] = {0, 9, 3, 10, 11, 12, 13, 14, 2};
    const Bytes side = {(const char *)sentence, sizeof sentence};
    const Masking masking = {.masks = true,
                             .probabilities = {0.4, 0.1},
                             .longest = 8,
                             .vocabulary = 1000,
                             .specials = {.start = 0,
                                          .end = 2,
                                          .padding = 1,
                                          .unknown = 3,
                                          .mask = 999,
                                          .framing = {.before = 1, .after = 1}}};
    const double pairs = 40000, eligible = 5 * pairs;
    double chosen[SIDES] = {0}, hidden = 0, kept = 0, both = 0;
    SampleBuffers buffers = {0};
    for (uint64_t key = 0; key < (uint64_t)pairs; key++) {
        samples_clear(&buffers);
        assert_true(samples_add_pair(&buffers, &masking, (Bytes[]){side, side}, key, &error));
        const Samples s = samples_of(&buffers, 1);
        assert_true(s.lengths[0] == 8 && s.tokens[6] == 13 && s.tokens[7] == 2);
        for (int i = 0; i < 16; i++) {
            if (s.labels[i] == NO_TARGET) {
                assert_int_equal(s.masked[i], s.tokens[i]);
                continue;
            }
            assert_true(s.labels[i] == s.tokens[i] && s.labels[i] > 3 && s.masked[i] > 3 &&
                        s.masked[i] < 1000);
            chosen[i / 8]++;
            hidden += s.masked[i] == 999;
            kept += s.masked[i] == s.tokens[i];
            both += i < 8 && s.labels[i + 8] != NO_TARGET;
        }
    }
    const double all = chosen[0] + chosen[1];
    assert_true(fabs(chosen[0] / eligible - 0.4) < 0.005 &&
                fabs(chosen[1] / eligible - 0.1) < 0.005);
    assert_true(fabs(hidden / all - 0.8) < 0.005 && fabs(kept / all - 0.1) < 0.005);
    assert_true(fabs(both / eligible - 0.04) < 0.003);
    samples_free(&buffers);
}

TEST(a_store_grows_from_one_megabyte_to_a_hundred_and_opens_only_once_complete) {
    enum { RECORDS = 100000 };
    Path folder = path_join(path_temporary(), "millrace-XXXXXX");
    assert_non_null(mkdtemp(folder.text));
    LmdbWriter writer;
    LmdbReader records;
    uint64_t value[128] = {0};
    assert_true(lmdb_writer_open(&writer, folder.text, &error));
    for (uint64_t i = 0; i < RECORDS; i++) {
        value[127] = random_at(0, i);
        assert_true(lmdb_writer_add(&writer, (Bytes){(const char *)value, sizeof value}, &error));
    }
    assert_false(lmdb_reader_open(&records, folder.text, "test", &error));
    assert_non_null(strstr(error.message, "half built"));
    lmdb_reader_close(&records);
    assert_true(lmdb_writer_commit(&writer, "test", json_object(), &error));
    lmdb_writer_close(&writer);

    Bytes found;
    assert_true(lmdb_reader_open(&records, folder.text, "test", &error));
    for (int64_t i = 0; i < RECORDS; i += 7) {
        value[127] = random_at(0, (uint64_t)i);
        assert_true(lmdb_reader_get(&records, i, &found, &error) &&
                    bytes_same(found, (Bytes){(const char *)value, sizeof value}));
    }
    assert_false(lmdb_reader_get(&records, RECORDS, &found, &error));
    lmdb_reader_close(&records);
    tree_remove(folder.text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(held_and_kept_samples_divide_the_data_between_them),
        cmocka_unit_test(no_order_trains_on_a_token_that_is_held_out),
        cmocka_unit_test(no_sentence_of_a_held_pair_is_trained_on),
        cmocka_unit_test(a_sample_of_sentences_stays_within_its_bytes_and_is_spread_evenly),
        cmocka_unit_test(a_sentencepiece_model_is_read_only_where_there_is_no_tokenizer_json),
        cmocka_unit_test(damaged_normalization_rules_are_refused),
        cmocka_unit_test(masking_has_the_published_rates_and_leaves_special_ids_alone),
        cmocka_unit_test(a_store_grows_from_one_megabyte_to_a_hundred_and_opens_only_once_complete),
    };
    return cmocka_run_group_tests_name("store", tests, NULL, NULL);
}
