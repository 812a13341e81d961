/* The order in which mixed sources take turns, and their shares. */
#include "common/base/random.h"
#include "common/data/formats/mixture.h"
#include "tests/unit/unit.h"

#include <math.h>

static Error error;

/* Its sizes differ by up to a factor of a million. */
static Mixture random_mixture(size_t count, double temperature, double holdout, Holdout *joined) {
    Config config = {0};
    Mixture m;
    assert_true(config_load(&config, NULL, &error));
    assert_true(mixture_create(&m, count, &error));
    config.data.temperature = temperature;
    config.data.holdout = holdout;
    for (size_t i = 0; i < count; i++)
        m.sources[i].samples = m.sources[i].kept =
            (int64_t)(10 * pow(1e6, random_unit(random_at(count, i))));
    *joined = mixture_holdout(&m, &config);
    assert_true(mixture_set_shares(&m, joined, &config, &error));
    config_free(&config);
    return m;
}

TEST(each_source_counts_on_without_gaps_and_stays_near_its_share) {
    static const size_t counts[] = {2, 3, 4, 7, 33, MOST_SOURCES};
    static const int64_t starts[] = {0, 1000000000000};
    for (size_t c = 0; c < LENGTH(counts); c++) {
        Holdout joined;
        SCOPED(mixture_free) Mixture m = random_mixture(counts[c], 4, 0, &joined);
        const double bound = ceil(log2((double)m.count)) / 2 + 1e-3;
        for (size_t s = 0; s < LENGTH(starts); s++) {
            int64_t taken[MOST_SOURCES] = {0}, before;
            for (size_t i = 0; i < m.count; i++) taken[i] = mixture_taken(&m, i, starts[s]);
            for (int64_t index = starts[s]; index < starts[s] + 20000; index++) {
                const size_t source = mixture_source_at(&m, index, &before);
                const double share = mixture_share(&m, source);
                assert_int_equal(before, taken[source]++);
                assert_true(fabs((double)before - share * (double)index) <= bound);
                assert_true(fabs((double)before + 1 - share * (double)(index + 1)) <= bound);
            }
            for (size_t i = 0; i < m.count; i++)
                assert_int_equal(taken[i], mixture_taken(&m, i, starts[s] + 20000));
        }
    }
}

TEST(shares_follow_the_power_of_the_sizes) {
    static const double temperatures[] = {1e-320, 0.01, 0.7, 1, 5, 1e6};
    for (size_t t = 0; t < LENGTH(temperatures); t++) {
        Holdout joined;
        SCOPED(mixture_free) Mixture m = random_mixture(9, temperatures[t], 0.1, &joined);
        double largest = 0, sum = 0, powers[9];
        for (size_t i = 0; i < 9; i++) largest = fmax(largest, (double)m.sources[i].kept);
        for (size_t i = 0; i < 9; i++)
            sum += powers[i] = pow((double)m.sources[i].kept / largest, 1 / temperatures[t]);
        for (size_t i = 0; i < 9; i++)
            assert_true(fabs(mixture_share(&m, i) - powers[i] / sum) < 1e-12);
    }
}

TEST(an_epoch_at_temperature_1_is_one_pass_over_each_source) {
    Holdout joined;
    SCOPED(mixture_free) Mixture m = random_mixture(40, 1, 1000, &joined);
    assert_in_range(joined.held, 1000, 1040);
    for (size_t i = 0; i < m.count; i++) {
        assert_true(m.sources[i].held > 0);
        assert_int_equal(m.sources[i].held + m.sources[i].kept, m.sources[i].samples);
        assert_int_equal(mixture_taken(&m, i, holdout_kept_count(&joined)), m.sources[i].kept);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_source_counts_on_without_gaps_and_stays_near_its_share),
        cmocka_unit_test(shares_follow_the_power_of_the_sizes),
        cmocka_unit_test(an_epoch_at_temperature_1_is_one_pass_over_each_source),
    };
    return cmocka_run_group_tests_name("mixture", tests, NULL, NULL);
}
