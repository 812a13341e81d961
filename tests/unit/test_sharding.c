/* How ranks divide a layout: seeded random ones, and that of a large model. */
#include "common/base/random.h"
#include "common/optim/optimizer.h"
#include "tests/unit/unit.h"

enum { MOST_RANKS = 9 };

static int64_t draw(uint64_t seed, uint64_t index, int64_t most) {
    return 1 + (int64_t)(random_at(seed, index) % (uint64_t)most);
}

static void random_layout(Layout *layout, uint64_t seed) {
    Error error;
    const int64_t tensors = draw(seed, 0, 30);
    for (uint64_t i = 1; i <= (uint64_t)tensors; i++) {
        const int64_t kind = i == 1 ? 1 : draw(seed, 4 * i, 6), rows = draw(seed, 4 * i + 1, 70);
        const bool matrix = kind <= 4, in_block = kind == 3 || kind == 4;
        layout_add(layout,
                   (Tensor){.rows = matrix ? rows : 0,
                            .columns = draw(seed, 4 * i + 2, 50),
                            .fan_out = in_block ? rows : 0,
                            .trainable = kind != 6,
                            .decays = matrix,
                            .fused = kind == 4 && layout->last->fan_out > 0},
                   "t%d", (int)i);
    }
    assert_true(layout_finish(layout, &error));
}

static Sharding plan(const Layout *layout, const Optimizer *optimizer, Arena *arena, int rank,
                     int ranks, bool sharded) {
    Error error;
    Sharding s = {.rank = rank, .ranks = ranks, .sharded = sharded};
    assert_true(sharding_plan(&s, layout, optimizer->cost, arena, &error));
    return s;
}

static const Share *share_at(Shares shares, int64_t offset) {
    for (const Share *s = shares.items; s < shares.items + shares.count; s++)
        if (s->first <= offset && offset < s->first + s->count) return s;
    return NULL;
}

/* Returns where it ends. */
static int64_t check_bucket(const Bucket *bucket, int64_t first, const Sharding *all) {
    assert_int_equal(bucket->first, first);
    for (const Slice *s = bucket->slices; s < bucket->slices + bucket->slice_count; s++) {
        assert_int_equal(s->first, first);
        assert_in_range(s->rank, 0, all->ranks - 1);
        for (int rank = 0; rank < all->ranks; rank++) {
            const Share *owned = share_at(all[rank].owned, first),
                        *held = share_at(all[rank].held, first);
            assert_true((owned != NULL) == (rank == s->rank));
            assert_true((held != NULL) == (owned || !all->sharded || bucket == &all->vectors));
            assert_true(!owned || (held && owned->first == first && owned->count == s->count &&
                                   owned->at == held->at + first - held->first));
        }
        first += s->count;
    }
    assert_int_equal(bucket->end, first);
    return first;
}

static void check_division(const Layout *layout, const Optimizer *optimizer, int ranks,
                           bool sharded) {
    Arena arena = {0};
    Sharding all[MOST_RANKS] = {0};
    for (int r = 0; r < ranks; r++) all[r] = plan(layout, optimizer, &arena, r, ranks, sharded);
    int64_t end = 0;
    for (int64_t i = 0; i < all->bucket_count; i++) end = check_bucket(&all->buckets[i], end, all);
    assert_int_equal(end, layout->decay_end);
    assert_int_equal(check_bucket(&all->vectors, end, all), layout->trainable_end);

    for (const Sharding *s = all; s < all + ranks; s++) {
        int64_t used = 0;
        for (const Share *h = s->held.items; h < s->held.items + s->held.count; h++) {
            assert_true(h->at >= used && h->at % LAYOUT_ALIGNMENT == 0);
            used = h->at + h->count;
            assert_true(used <= (h->first < layout->decay_end ? s->held_matrices : s->held_length));
        }
        assert_int_equal(s->held_length, all->held_length);
        for (const Tensor *t = layout->first; optimizer->cost && t; t = t->next)
            assert_true(optimizer->cost(t) == 0 ||
                        share_at(s->owned, t->offset) ==
                            share_at(s->owned, t->offset + t->count - 1));
    }
    arena_release(&arena);
}

TEST(every_element_has_one_owner_and_a_place_of_its_own_wherever_it_is_held) {
    for (uint64_t seed = 0; seed < 200; seed++) {
        SCOPED(layout_destroy) Layout layout = {0};
        random_layout(&layout, seed);
        const int ranks = (int)draw(seed, 1, MOST_RANKS);
        for (const Optimizer *const *optimizer = optimizers; *optimizer; optimizer++) {
            check_division(&layout, *optimizer, ranks, true);
            check_division(&layout, *optimizer, ranks, false);
        }
    }
}

/* The matrices of Llama 3 with 8B parameters. */
static void large_layout(Layout *layout) {
    static const int64_t shapes[][2] = {{4096, 4096},  {1024, 4096},  {1024, 4096}, {4096, 4096},
                                        {14336, 4096}, {14336, 4096}, {4096, 14336}};
    Error error;
    Tensor t = {.rows = 128256, .columns = 4096, .trainable = true, .decays = true};
    for (int i = 0; i < 2; i++) layout_add(layout, t, "table%d", i);
    for (size_t i = 0; i < 32 * LENGTH(shapes); i++) {
        t.rows = t.fan_out = shapes[i % LENGTH(shapes)][0];
        t.columns = shapes[i % LENGTH(shapes)][1];
        layout_add(layout, t, "matrix%d", (int)i);
    }
    assert_true(layout_finish(layout, &error));
}

TEST(a_large_model_is_divided_evenly_in_memory_and_in_muons_work) {
    enum { RANKS = 8 };
    SCOPED(layout_destroy) Layout layout = {0};
    SCOPED(arena_release) Arena arena = {0};
    large_layout(&layout);
    const Sharding even = plan(&layout, &adamw_optimizer, &arena, 0, RANKS, true);
    assert_int_equal(even.held_length, layout.trainable_end / RANKS);
    assert_in_range(even.bucket_count, 60, 64);

    double work[RANKS] = {0};
    for (int rank = 0; rank < RANKS; rank++) {
        const Sharding s = plan(&layout, &muon_optimizer, &arena, rank, RANKS, true);
        assert_true((double)s.held_length < 1.01 * (double)even.held_length);
        for (const Tensor *t = layout.first; t; t = t->next)
            if (share_at(s.owned, t->offset)) work[rank] += muon_optimizer.cost(t);
        assert_true(work[rank] > 0 && work[rank] == work[0]);
    }
}

/* NCCL takes equal slices in one call, and any other in a call of its own. */
TEST(a_bucket_is_equal_slices_and_one_more_for_any_number_of_ranks) {
    static const int counts[] = {3, 64, 1000, 4096};
    SCOPED(layout_destroy) Layout layout = {0};
    SCOPED(arena_release) Arena arena = {0};
    layout_add(&layout, (Tensor){.columns = INT64_C(65) * 4096, .trainable = true}, "gains");
    large_layout(&layout);
    for (const int *ranks = counts; ranks < counts + LENGTH(counts); ranks++) {
        const Sharding s = plan(&layout, &adamw_optimizer, &arena, 0, *ranks, true);
        for (int64_t i = 0; i <= s.bucket_count; i++) {
            const Bucket *b = i < s.bucket_count ? &s.buckets[i] : &s.vectors;
            assert_true(b->slice_count == 1 || b->slice_count == *ranks ||
                        b->slice_count == *ranks + 1);
            for (int rank = 0; b->slice_count > 1 && rank < *ranks; rank++)
                assert_true(b->slices[rank].rank == rank &&
                            b->slices[rank].count == b->slices->count);
        }
        assert_true((double)s.held_matrices < 1.25 * (double)layout.decay_end / *ranks);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_element_has_one_owner_and_a_place_of_its_own_wherever_it_is_held),
        cmocka_unit_test(a_large_model_is_divided_evenly_in_memory_and_in_muons_work),
        cmocka_unit_test(a_bucket_is_equal_slices_and_one_more_for_any_number_of_ranks),
    };
    return cmocka_run_group_tests_name("sharding", tests, NULL, NULL);
}
