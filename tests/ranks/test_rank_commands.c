/* The commands that rank 0 sends, without a socket. Each body is allocated at its size, so that the sanitizer sees a
 * read past its end. */
#include "verifier_svc/ranks/command.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum {
    PAGES = 8,
    VOCABULARY = 100
};

static const ts_target_config CONFIG = {.vocabulary = VOCABULARY, .decoder.layers = 4, .max_context = 200};
static const ts_model_limits LIMITS = {.max_rows = 16, .max_sequences = 4, .cache_tokens = PAGES * TS_PAGE_TOKENS};
static const ts_taps TAPS = {.count = 2, .layers = {3, 0}, .projected = true};

static const ts_logit_bias BIASES[] = {{99, -3.5F}, {4, 100}};
static const ts_sampling SAMPLING = {UINT64_MAX, 0.5F, 0.5F, 0.25F, 1.5F, -1, 2, 7, 20, BIASES, 2};

static ts_step_command step;

/* A tree across a page edge, with a page in reserve, and a chain. */
static ts_buffer sample(void) {
    ts_step_item items[] = {
        {&(ts_kv_sequence){(int32_t[]){7, 2, 5}, 3, 62}, (int32_t[]){9, 99, 0, 4}, (int32_t[]){-1, 0, 0, 2}, 4, 0,
         SAMPLING, 60},
        {&(ts_kv_sequence){(int32_t[]){0}, 1, 0}, (int32_t[]){1, 2, 3}, NULL, 3, .outputs = 1, .is_masked = true,
         .scored = (int32_t[]){98}},
    };
    ts_buffer message = {0};
    assert_int_equal(ts_command_write_step(&TAPS, items, 2, &message), TS_OK);
    return message;
}

/* Calls `inspect` if the step passes, as it would after that many bytes of body had arrived. */
static ts_status receive(const ts_buffer *message, size_t body_bytes, void (*inspect)(void)) {
    ts_command_header header = *(const ts_command_header *)message->data;
    header.body_bytes = body_bytes;
    TS_TRY(ts_command_check_header(&header, &LIMITS, 0));
    void *body = malloc(body_bytes);
    memcpy(body, (const char *)message->data + sizeof header, body_bytes);
    ts_status status = ts_command_read_step(&header, body, &CONFIG, &LIMITS, &step);
    if (status == TS_OK) {
        inspect();
    }
    free(body);
    return status;
}

static size_t body_bytes_of(const ts_buffer *message) {
    return message->bytes - sizeof(ts_command_header);
}

static void is_the_sample(void) {
    const ts_step_item *tree = &step.items[0];
    const ts_step_item *chain = &step.items[1];
    assert_true(step.count == 2 && step.taps.count == 2 && step.taps.projected);
    assert_memory_equal(step.taps.layers, TAPS.layers, sizeof TAPS.layers);
    assert_true(tree->rows == 4 && tree->sampling.temperature == 0.5F && tree->sampling.seed == UINT64_MAX);
    assert_true(tree->sequence->length == 62 && tree->sequence->page_count == 2);
    assert_memory_equal(tree->sequence->pages, ((int32_t[]){7, 2}), 8);
    assert_memory_equal(tree->tokens, ((int32_t[]){9, 99, 0, 4}), 16);
    assert_memory_equal(tree->parents, ((int32_t[]){-1, 0, 0, 2}), 16);
    const ts_sampling *sampling = &tree->sampling;
    assert_true(tree->prompt_length == 60 && sampling->top_k == 7 && sampling->top_p == 0.5F &&
                sampling->min_p == 0.25F);
    assert_true(sampling->repetition_penalty == 1.5F && sampling->presence_penalty == -1 &&
                sampling->frequency_penalty == 2);
    assert_true(sampling->top_logprobs == 20 && sampling->bias_count == 2);
    assert_memory_equal(sampling->biases, BIASES, sizeof BIASES);
    assert_null(ts_sampling_extra_in_use(&chain->sampling));
    assert_true(chain->rows == 3 && chain->outputs == 1 && chain->parents == NULL && chain->sequence->length == 0);
    assert_memory_equal(chain->tokens, ((int32_t[]){1, 2, 3}), 12);
    assert_true(chain->is_masked && chain->scored[0] == 98 && !tree->is_masked && tree->scored == NULL);
}

static void is_safe_to_run(void) {
    assert_int_equal(ts_taps_check(&step.taps, CONFIG.decoder.layers), TS_OK);
    for (const ts_step_item *item = step.items; item < step.items + step.count; item++) {
        assert_in_range(item->sequence->length, 0, item->sequence->page_count * TS_PAGE_TOKENS - item->rows);
        assert_in_range(item->outputs, 0, item->rows);
        assert_true(item->sampling.temperature >= 0);
        for (size_t i = 0; i < item->sampling.bias_count; i++) {
            assert_in_range(item->sampling.biases[i].token, 0, VOCABULARY - 1);
        }
        for (int output = 0; item->scored != NULL && output < item->outputs; output++) {
            assert_in_range(item->scored[output], 0, VOCABULARY - 1);
        }
        for (int page = 0; page < item->sequence->page_count; page++) {
            assert_in_range(item->sequence->pages[page], 0, PAGES - 1);
        }
        for (int row = 0; row < item->rows; row++) {
            assert_in_range(item->tokens[row], 0, VOCABULARY - 1);
            assert_true(item->parents == NULL || (item->parents[row] < row && item->parents[row] >= -(row == 0)));
        }
    }
}

static void a_step_arrives_whole_or_not_at_all(void **state) {
    (void)state;
    ts_buffer message = sample();
    assert_int_equal(receive(&message, body_bytes_of(&message), is_the_sample), TS_OK);
    for (size_t bytes = 1; bytes < body_bytes_of(&message); bytes++) {
        assert_int_equal(receive(&message, bytes, is_the_sample), TS_INVALID);
    }
    assert_int_equal(receive(&message, (size_t)1 << 40, is_the_sample), TS_INVALID);
    ts_buffer_free(&message);
}

static void a_wild_value_anywhere_is_refused_or_harmless(void **state) {
    (void)state;
    static const int32_t WILD[] = {INT32_MIN, -2, -1, 0, 1, 3, PAGES, VOCABULARY, 127, INT32_MAX};
    ts_buffer message = sample();
    int refused = 0;
    for (int32_t *word = message.data; (char *)word < (char *)message.data + message.bytes; word++) {
        int32_t sound = *word;
        for (size_t i = 0; i < sizeof WILD / sizeof *WILD; i++) {
            *word = WILD[i];
            refused += receive(&message, body_bytes_of(&message), is_safe_to_run) != TS_OK;
        }
        *word = sound;
    }
    assert_true(refused > 0);
    ts_buffer_free(&message);
}

static void logits_are_read_only_for_an_item_of_the_last_step(void **state) {
    (void)state;
    ts_buffer message = {0};
    for (int item = -1; item <= 2; item++) {
        assert_int_equal(ts_command_write_read_logits(item, &message), TS_OK);
        assert_int_equal(ts_command_check_header(message.data, &LIMITS, 2),
                         item == 0 || item == 1 ? TS_OK : TS_INVALID);
    }
    ts_buffer_free(&message);
}

static void masks_may_name_only_those_that_were_sent(void **state) {
    (void)state;
    for (int count = -1; count <= 3; count++) {
        for (int32_t index = -3; index <= 2; index++) {
            ts_token_masks masks = {.outputs = 2, .of_output = (int32_t[]){TS_MASK_NONE, index}, .count = count};
            bool is_sound = count >= 0 && count <= 2 && index >= TS_MASK_UNKNOWN && index < count;
            assert_int_equal(ts_command_check_masks(&masks), is_sound ? TS_OK : TS_INVALID);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_arrives_whole_or_not_at_all),
        cmocka_unit_test(a_wild_value_anywhere_is_refused_or_harmless),
        cmocka_unit_test(masks_may_name_only_those_that_were_sent),
        cmocka_unit_test(logits_are_read_only_for_an_item_of_the_last_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
