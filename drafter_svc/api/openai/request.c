#include "common/base/options.h"
#include "common/formats/json_text.h"
#include "common/rpc/messages/request_check.h"
#include "common/text/commit.h"
#include "drafter_svc/api/openai/request_reader.h"
#include "kernels/batch.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define ORIGIN "the request"

enum {
    DEFAULT_COMPLETION_TOKENS = 16 /* OpenAI's; a chat has no limit */
};

const char *ts_asking_field(ts_asking *asking, const char *key) {
    if (ts_asking_is_sound(asking)) {
        ts_rpc_text_repair(ts_rpc_text_of(key), asking->ask->param, sizeof asking->ask->param);
        json_object_del(asking->unread, key);
    }
    return key;
}

const json_t *ts_asking_value(ts_asking *asking, const char *key) {
    return ts_asking_is_sound(asking) ? ts_json_get(asking->fields, ts_asking_field(asking, key)) : NULL;
}

void ts_asking_note(ts_asking *asking, ts_status status) {
    *asking->fields.status = status;
}

static void keep(ts_asking *asking, ts_buffer *buffer, const void *data, size_t bytes) {
    if (ts_asking_is_sound(asking)) {
        ts_asking_note(asking, ts_buffer_append(buffer, data, bytes));
    }
}

void ts_asking_token_ids(ts_asking *asking, const json_t *list, ts_buffer *out) {
    bool sound = json_is_array(list);
    for (size_t i = 0; sound && i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        double id = json_number_value(entry);
        sound = json_is_number(entry) && id >= 0 && id < asking->model->vocabulary && id == floor(id);
        keep(asking, out, &(int32_t){sound ? (int32_t)id : 0}, sizeof(int32_t));
    }
    if (!sound) {
        ts_json_refuse(asking->fields, TS_INVALID, "%s must be a list of token ids from 0 to %d", asking->ask->param,
                       asking->model->vocabulary - 1);
    }
}

static float read_real(ts_asking *asking, const char *key, double min, double max, double fallback) {
    return (float)ts_json_number_or(asking->fields, ts_asking_field(asking, key), min, max, fallback);
}

static int read_whole(ts_asking *asking, const char *key, int min, int max, int fallback) {
    return ts_json_int_or(asking->fields, ts_asking_field(asking, key), min, max, fallback);
}

static bool read_flag(ts_asking *asking, const char *key) {
    return ts_json_bool_or(asking->fields, ts_asking_field(asking, key), false);
}

static void read_model(ts_asking *asking) {
    const char *name = ts_json_string_or(asking->fields, ts_asking_field(asking, "model"), "");
    size_t bytes = json_string_length(ts_json_get(asking->fields, "model"));
    if (ts_asking_is_sound(asking) && bytes > 0) {
        ts_asking_note(asking, ts_text_model_check_name(asking->model, (ts_rpc_text){name, bytes}));
        asking->ask->code = ts_asking_is_sound(asking) ? NULL : TS_MODEL_NOT_FOUND;
    }
}

static void read_form(ts_asking *asking) {
    ts_answer_form *form = &asking->ask->form;
    form->streams = read_flag(asking, "stream");
    form->has_token_ids = read_flag(asking, "return_token_ids");
    ts_json_fields options = ts_json_child(asking->fields, ts_asking_field(asking, "stream_options"));
    form->streams_usage = ts_json_bool_or(options, "include_usage", false);
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)options.object, key, value) {
        if (strcmp(key, "include_usage") != 0 && !json_is_false(value) && !json_is_null(value)) {
            ts_json_refuse(options, TS_UNSUPPORTED, "stream_options.%.80s is not supported", key);
        }
    }
}

static void read_logprobs(ts_asking *asking) {
    ts_answer_form *form = &asking->ask->form;
    int most = asking->model->vocabulary < TS_MAX_TOP_LOGPROBS ? asking->model->vocabulary : TS_MAX_TOP_LOGPROBS;
    int alternatives = 0;
    if (form->is_chat) {
        form->has_logprobs = read_flag(asking, "logprobs");
        alternatives = read_whole(asking, "top_logprobs", 0, most, 0);
        if (alternatives > 0 && !form->has_logprobs) {
            ts_json_refuse(asking->fields, TS_INVALID, "top_logprobs needs logprobs to be true");
        }
    } else {
        const json_t *value = ts_asking_value(asking, "logprobs");
        form->has_logprobs = value != NULL && !json_is_false(value);
        alternatives = form->has_logprobs ? read_whole(asking, "logprobs", 0, most, 0) : 0;
    }
    asking->ask->generate.sampling.top_logprobs = (uint32_t)alternatives;
}

static void read_biases(ts_asking *asking) {
    ts_http_request *ask = asking->ask;
    ts_json_fields biases = ts_json_child(asking->fields, ts_asking_field(asking, "logit_bias"));
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)biases.object, key, value) {
        uint64_t token;
        double bias = json_number_value(value);
        if (ts_parse_decimal(key, strlen(key), INT32_MAX, &token) && json_is_number(value) && fabs(bias) <= 100) {
            keep(asking, &ask->biases, &(ts_logit_bias){(int32_t)token, (float)bias}, sizeof(ts_logit_bias));
        } else {
            ts_json_refuse(biases, TS_INVALID,
                           "logit_bias must map token ids to numbers from -100 to 100, and \"%.80s\" does not", key);
        }
    }
    ask->generate.sampling.biases = ask->biases.data;
    ask->generate.sampling.bias_count = ask->biases.bytes / sizeof(ts_logit_bias);
    if (ts_asking_is_sound(asking)) {
        ts_asking_note(asking, ts_sampling_check(&ask->generate.sampling, asking->model->vocabulary));
    }
}

static void read_sampling(ts_asking *asking) {
    ts_generate_request *generate = &asking->ask->generate;
    ts_sampling *sampling = &generate->sampling;
    sampling->temperature = read_real(asking, "temperature", 0, FLT_MAX, 1);
    int top_k = read_whole(asking, "top_k", -1, INT32_MAX, 0); /* other servers say -1 for no limit */
    sampling->top_p = read_real(asking, "top_p", 0, 1, 1);
    /* To OpenAI, a top_p of 0 leaves the best token. To the verifier, it cuts nothing. */
    sampling->top_k = sampling->top_p == 0 ? 1 : (uint32_t)(top_k > 0 ? top_k : 0);
    sampling->min_p = read_real(asking, "min_p", 0, 1, 0);
    if (read_real(asking, "repetition_penalty", 0, 100, 0) != 0) {
        sampling->repetition_penalty = read_real(asking, "repetition_penalty", 0.01, 100, 0);
    }
    sampling->presence_penalty = read_real(asking, "presence_penalty", -2, 2, 0);
    sampling->frequency_penalty = read_real(asking, "frequency_penalty", -2, 2, 0);
    read_logprobs(asking);
    read_biases(asking);
}

/* Digits, perhaps with a sign and a fraction of zeros. A negative number gives its two's complement. */
static bool parse_seed(const char *text, size_t bytes, uint64_t *out) {
    const char *point = memchr(text, '.', bytes);
    while (point != NULL && text[bytes - 1] == '0') {
        bytes--;
    }
    bytes -= text + bytes - 1 == point;
    size_t sign = text[0] == '-';
    bool parsed = ts_parse_decimal(text + sign, bytes - sign, sign ? (uint64_t)INT64_MAX + 1 : UINT64_MAX, out);
    *out = parsed && sign ? 0 - *out : *out;
    return parsed;
}

static void read_seed(ts_asking *asking, ts_rpc_text body) {
    const json_t *value = ts_asking_value(asking, "seed");
    uint64_t *seed = &asking->ask->generate.sampling.seed;
    if (json_is_integer(value)) {
        *seed = (uint64_t)json_integer_value(value);
        return;
    }
    size_t bytes;
    const char *text = json_is_real(value) ? ts_json_member_text(body.data, body.bytes, "seed", &bytes) : NULL;
    if (value == NULL || (text != NULL && parse_seed(text, bytes, seed))) {
        return;
    }
    double number = json_real_value(value); /* with an exponent, and small enough to have lost no bit */
    if (json_is_real(value) && fabs(number) < 0x1p53 && number == floor(number)) {
        *seed = (uint64_t)(int64_t)number;
    } else {
        ts_json_refuse(asking->fields, TS_INVALID, "seed must be a whole number of at most 64 bits");
    }
}

static void read_stop_strings(ts_asking *asking) {
    ts_http_request *ask = asking->ask;
    const json_t *value = ts_asking_value(asking, "stop");
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        size_t bytes = json_string_length(stop);
        if (!json_is_string(stop) || bytes > TS_MAX_STOP_STRING_BYTES || count > TS_MAX_STOP_STRINGS) {
            ts_json_refuse(asking->fields, TS_INVALID, "stop must be a string of up to %d bytes, or a list of up to %d",
                           TS_MAX_STOP_STRING_BYTES, TS_MAX_STOP_STRINGS);
        } else if (bytes > 0) {
            keep(asking, &ask->stop_text, json_string_value(stop), bytes);
            keep(asking, &ask->stops, &(ts_rpc_text){NULL, bytes}, sizeof(ts_rpc_text));
        }
    }
    ts_rpc_text *stops = ask->stops.data;
    ask->generate.stops = stops;
    ask->generate.stop_count = ask->stops.bytes / sizeof *stops;
    for (size_t i = 0, at = 0; i < ask->generate.stop_count; at += stops[i++].bytes) {
        stops[i].data = (const char *)ask->stop_text.data + at;
    }
}

static void read_limits(ts_asking *asking) {
    ts_http_request *ask = asking->ask;
    ts_generate_request *generate = &ask->generate;
    int max_tokens = read_whole(asking, "max_tokens", 1, INT32_MAX, ask->form.is_chat ? 0 : DEFAULT_COMPLETION_TOKENS);
    generate->max_tokens = (uint32_t)read_whole(asking, "max_completion_tokens", 1, INT32_MAX, max_tokens);
    generate->ignore_end_tokens = read_flag(asking, "ignore_eos");
    read_stop_strings(asking);
    const json_t *stop_tokens = ts_asking_value(asking, "stop_token_ids");
    if (stop_tokens != NULL) {
        ts_asking_token_ids(asking, stop_tokens, &ask->stop_tokens);
    }
    generate->stop_token_ids = ask->stop_tokens.data;
    generate->stop_token_count = ask->stop_tokens.bytes / sizeof(int32_t);

    int budget = read_whole(asking, "budget", 0, TS_MAX_TREE_NODES - 1, -1);
    generate->has_budget = budget >= 0;
    generate->budget = generate->has_budget ? (uint32_t)budget : 0;
}

ts_status ts_http_request_read(const ts_text_model *model, bool is_chat, const char *body, size_t bytes,
                               uint64_t default_seed, ts_http_request *out) {
    *out = (ts_http_request){.generate.sampling.seed = default_seed, .form.is_chat = is_chat};
    json_t *object;
    TS_TRY(ts_json_parse_exact(body, bytes, ORIGIN, &object));
    ts_status status = TS_OK;
    ts_asking asking = {model, {object, ORIGIN, &status}, json_copy(object), out};
    if (asking.unread == NULL) {
        ts_json_refuse(asking.fields, TS_EXHAUSTED, "out of memory");
    }
    read_model(&asking);
    read_form(&asking);
    read_sampling(&asking);
    read_seed(&asking, (ts_rpc_text){body, bytes});
    read_limits(&asking);
    ts_asking_read_prompt(&asking);
    json_decref(asking.unread);
    json_decref(object);
    return status;
}

void ts_http_request_free(ts_http_request *ask) {
    ts_buffer_free(&ask->prompt);
    ts_buffer_free(&ask->stops);
    ts_buffer_free(&ask->stop_text);
    ts_buffer_free(&ask->stop_tokens);
    ts_buffer_free(&ask->biases);
}
