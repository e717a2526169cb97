#include "drafter_svc/api/openai/request.h"

#include "common/base/options.h"
#include "common/formats/json_text.h"
#include "common/rpc/messages/request_check.h"
#include "common/text/commit.h"
#include "kernels/base/arithmetic.h"
#include "kernels/batch.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define ORIGIN "the request"

static void read_model(ts_request_reader *reader) {
    const char *name = ts_json_string_or(reader->fields, ts_reader_field(reader, "model"), "");
    size_t bytes = json_string_length(ts_json_get(reader->fields, "model"));
    if (ts_reader_is_sound(reader) && bytes > 0) {
        ts_reader_note(reader, ts_text_model_check_name(reader->model, (ts_rpc_text){name, bytes}));
        reader->request->code = ts_reader_is_sound(reader) ? NULL : TS_MODEL_NOT_FOUND;
    }
}

static void read_form(ts_request_reader *reader) {
    ts_response_form *form = &reader->request->form;
    form->streams = ts_reader_flag(reader, "stream");
    form->has_token_ids = ts_reader_flag(reader, "return_token_ids");
    ts_json_fields options = ts_json_child(reader->fields, ts_reader_field(reader, "stream_options"));
    form->streams_usage = ts_json_bool_or(options, "include_usage", false);
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)options.object, key, value) {
        if (strcmp(key, "include_usage") != 0 && !json_is_false(value) && !json_is_null(value)) {
            ts_json_refuse(options, TS_UNSUPPORTED, "stream_options.%.80s is not supported", key);
        }
    }
}

static void read_biases(ts_request_reader *reader) {
    ts_http_request *request = reader->request;
    ts_json_fields biases = ts_json_child(reader->fields, ts_reader_field(reader, "logit_bias"));
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)biases.object, key, value) {
        uint64_t token;
        double bias = json_number_value(value);
        if (ts_parse_decimal(key, strlen(key), INT32_MAX, &token) && json_is_number(value) && fabs(bias) <= 100) {
            ts_reader_keep(reader, &request->biases, &(ts_logit_bias){(int32_t)token, (float)bias},
                           sizeof(ts_logit_bias));
        } else {
            ts_json_refuse(biases, TS_INVALID,
                           "logit_bias must map token ids to numbers from -100 to 100, and \"%.80s\" does not", key);
        }
    }
    request->generate.sampling.biases = request->biases.data;
    request->generate.sampling.bias_count = request->biases.bytes / sizeof(ts_logit_bias);
    if (ts_reader_is_sound(reader)) {
        ts_reader_note(reader, ts_sampling_check(&request->generate.sampling, reader->model->vocabulary));
    }
}

static void read_sampling(ts_request_reader *reader, const ts_openai_fields *endpoint) {
    ts_generate_request *generate = &reader->request->generate;
    ts_sampling *sampling = &generate->sampling;
    sampling->temperature = ts_reader_real(reader, "temperature", 0, FLT_MAX, 1);
    int top_k = ts_reader_whole(reader, "top_k", -1, INT32_MAX, 0); /* other servers say -1 for no limit */
    sampling->top_p = ts_reader_real(reader, "top_p", 0, 1, 1);
    /* To OpenAI, a top_p of 0 leaves the best token. To the verifier, it cuts nothing. */
    sampling->top_k = sampling->top_p == 0 ? 1 : (uint32_t)(top_k > 0 ? top_k : 0);
    sampling->min_p = ts_reader_real(reader, "min_p", 0, 1, 0);
    if (ts_reader_real(reader, "repetition_penalty", 0, 100, 0) != 0) {
        sampling->repetition_penalty = ts_reader_real(reader, "repetition_penalty", 0.01, 100, 0);
    }
    sampling->presence_penalty = ts_reader_real(reader, "presence_penalty", -2, 2, 0);
    sampling->frequency_penalty = ts_reader_real(reader, "frequency_penalty", -2, 2, 0);
    int most_alternatives = ts_min(reader->model->vocabulary, TS_MAX_TOP_LOGPROBS);
    sampling->top_logprobs = (uint32_t)endpoint->read_logprobs(reader, most_alternatives);
    read_biases(reader);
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

static void read_seed(ts_request_reader *reader, ts_rpc_text body) {
    const json_t *value = ts_reader_value(reader, "seed");
    uint64_t *seed = &reader->request->generate.sampling.seed;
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
        ts_json_refuse(reader->fields, TS_INVALID, "seed must be a whole number of at most 64 bits");
    }
}

static void read_stop_strings(ts_request_reader *reader) {
    ts_http_request *request = reader->request;
    const json_t *value = ts_reader_value(reader, "stop");
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        size_t bytes = json_string_length(stop);
        if (!json_is_string(stop) || bytes > TS_MAX_STOP_STRING_BYTES || count > TS_MAX_STOP_STRINGS) {
            ts_json_refuse(reader->fields, TS_INVALID, "stop must be a string of up to %d bytes, or a list of up to %d",
                           TS_MAX_STOP_STRING_BYTES, TS_MAX_STOP_STRINGS);
        } else if (bytes > 0) {
            ts_reader_keep(reader, &request->stop_text, json_string_value(stop), bytes);
            ts_reader_keep(reader, &request->stops, &(ts_rpc_text){NULL, bytes}, sizeof(ts_rpc_text));
        }
    }
    ts_rpc_text *stops = request->stops.data;
    request->generate.stops = stops;
    request->generate.stop_count = request->stops.bytes / sizeof *stops;
    for (size_t i = 0, at = 0; i < request->generate.stop_count; at += stops[i++].bytes) {
        stops[i].data = (const char *)request->stop_text.data + at;
    }
}

static void read_limits(ts_request_reader *reader, int default_max_tokens) {
    ts_http_request *request = reader->request;
    ts_generate_request *generate = &request->generate;
    int max_tokens = ts_reader_whole(reader, "max_tokens", 1, INT32_MAX, default_max_tokens);
    generate->max_tokens = (uint32_t)ts_reader_whole(reader, "max_completion_tokens", 1, INT32_MAX, max_tokens);
    generate->ignore_end_tokens = ts_reader_flag(reader, "ignore_eos");
    read_stop_strings(reader);
    const json_t *stop_tokens = ts_reader_value(reader, "stop_token_ids");
    if (stop_tokens != NULL) {
        ts_reader_token_ids(reader, stop_tokens, &request->stop_tokens);
    }
    generate->stop_token_ids = request->stop_tokens.data;
    generate->stop_token_count = request->stop_tokens.bytes / sizeof(int32_t);

    int budget = ts_reader_whole(reader, "budget", 0, TS_MAX_TREE_NODES - 1, -1);
    generate->has_budget = budget >= 0;
    generate->budget = generate->has_budget ? (uint32_t)budget : 0;
}

ts_status ts_openai_parse(const ts_openai_fields *endpoint, const ts_text_model *model, ts_rpc_text body,
                          uint64_t default_seed, ts_http_request *out) {
    *out = (ts_http_request){.generate.sampling.seed = default_seed};
    json_t *object;
    TS_TRY(ts_json_parse_exact(body.data, body.bytes, ORIGIN, &object));
    ts_status status = TS_OK;
    ts_request_reader reader = {model, {object, ORIGIN, &status}, json_copy(object), out};
    if (reader.unread == NULL) {
        ts_json_refuse(reader.fields, TS_EXHAUSTED, "out of memory");
    }
    read_model(&reader);
    read_form(&reader);
    read_sampling(&reader, endpoint);
    read_seed(&reader, body);
    read_limits(&reader, endpoint->default_max_tokens);
    endpoint->read_prompt(&reader);
    json_decref(reader.unread);
    json_decref(object);
    return status;
}

void ts_openai_build_prompt(ts_request_reader *reader, const ts_prompt_source *source) {
    if (!ts_reader_is_sound(reader)) {
        return;
    }
    ts_http_request *request = reader->request;
    ts_prompt prompt;
    ts_reader_note(reader, ts_prompt_build(reader->model, source, &prompt));
    size_t bytes = prompt.count * sizeof *prompt.ids;
    request->prompt = (ts_buffer){prompt.ids, bytes, bytes};
    request->generate.token_ids = prompt.ids;
    request->generate.token_count = prompt.count;
    request->form.in_reasoning = prompt.in_reasoning;
    request->code = ts_prompt_is_too_long(reader->model, &prompt) ? "context_length_exceeded" : NULL;
}
