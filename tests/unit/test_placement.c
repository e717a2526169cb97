/* Which devices the two services get on one host. */
#include "cli/placement.h"
#include "tests/unit/fixtures.h"

static const ts_memory_plan DRAFT = {.weight_bytes = 9000000, .scratch_bytes = 500000, .token_bytes = 100};

static void a_spare_gpu_goes_to_the_drafter(void **state) {
    (void)state;
    ts_placement placed = ts_place_services(&(ts_engine_options){.ranks = 7}, 8, &DRAFT);
    assert_true(placed.verifier_gpu == 1 && placed.keep_free_bytes == 0);
    placed = ts_place_services(&(ts_engine_options){.ranks = 2, .gpu = 5}, 8, &DRAFT);
    assert_true(placed.verifier_gpu == 6 && placed.keep_free_bytes == 0);
}

static void without_a_draft_model_the_verifier_starts_at_the_first_gpu(void **state) {
    (void)state;
    for (int gpus = 0; gpus <= 8; gpus++) {
        ts_placement placed = ts_place_services(&(ts_engine_options){.ranks = 2, .gpu = 3}, gpus, NULL);
        assert_true(placed.verifier_gpu == 3 && placed.keep_free_bytes == 0);
    }
}

static void on_a_shared_device_the_verifier_leaves_room(void **state) {
    (void)state;
    ts_engine_options settings = {.ranks = 2, .gpu = 6, .cache_tokens = 640};
    size_t needed = ts_memory_total_bytes(&DRAFT, 640);
    ts_placement placed = ts_place_services(&settings, 8, &DRAFT);
    assert_int_equal(placed.verifier_gpu, 6);
    assert_int_equal(placed.keep_free_bytes, needed + ts_runtime_bytes(TS_DEVICE_CUDA, 1));
    assert_int_equal(ts_place_services(&settings, 0, &DRAFT).keep_free_bytes, needed);

    settings.cache_tokens = 0;
    size_t room = ts_place_services(&settings, 0, &DRAFT).keep_free_bytes;
    assert_int_equal(ts_memory_tokens_that_fit(&DRAFT, room), 32768);
}

static void the_services_share_a_process_where_they_share_a_gpu(void **state) {
    (void)state;
    ts_engine_options settings = {.drafter = "folder", .ranks = 1};
    assert_true(ts_place_services(&settings, 1, &DRAFT).is_one_process);
    assert_false(ts_place_services(&settings, 2, &DRAFT).is_one_process);
    assert_false(ts_place_services(&settings, 0, &DRAFT).is_one_process);
    assert_false(ts_place_services(&(ts_engine_options){.ranks = 1}, 1, NULL).is_one_process);
    settings.ranks = 2;
    assert_false(ts_place_services(&settings, 2, &DRAFT).is_one_process);
    settings = (ts_engine_options){.drafter = "folder", .ranks = 1, .one_process = TS_SWITCH_OFF};
    assert_false(ts_place_services(&settings, 1, &DRAFT).is_one_process);
    settings.one_process = TS_SWITCH_ON;
    assert_true(ts_place_services(&settings, 0, &DRAFT).is_one_process);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spare_gpu_goes_to_the_drafter),
        cmocka_unit_test(without_a_draft_model_the_verifier_starts_at_the_first_gpu),
        cmocka_unit_test(on_a_shared_device_the_verifier_leaves_room),
        cmocka_unit_test(the_services_share_a_process_where_they_share_a_gpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
