#include "drafter_svc/api/fields/settings.h"

#include "common/base/options.h"
#include "common/formats/json_text.h"
#include "common/rpc/messages/request_check.h"
#include "common/text/commit.h"
#include "kernels/batch.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum {
    MAX_SALT_BYTES = 1024
};

static void read_biases(ts_request_reader *reader) {
    ts_http_request *request = reader->request;
    ts_json_fields biases = ts_reader_object(reader, "logit_bias");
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

static void read_sampling(ts_request_reader *reader) {
    const ts_sampling *usual = &reader->input->served->sampling;
    ts_sampling *sampling = &reader->request->generate.sampling;
    sampling->temperature = ts_reader_real(reader, "temperature", 0, FLT_MAX, usual->temperature);
    int top_k =
        ts_reader_whole(reader, "top_k", -1, INT32_MAX, (int)usual->top_k); /* other servers say -1 for no limit */
    sampling->top_p = ts_reader_real(reader, "top_p", 0, 1, usual->top_p);
    /* To OpenAI, a top_p of 0 leaves the best token. To the verifier, it cuts nothing. */
    sampling->top_k = sampling->top_p == 0 ? 1 : (uint32_t)(top_k > 0 ? top_k : 0);
    sampling->min_p = ts_reader_real(reader, "min_p", 0, 1, usual->min_p);
    if (ts_reader_real(reader, "repetition_penalty", 0, 100, usual->repetition_penalty) != 0) {
        sampling->repetition_penalty =
            ts_reader_real(reader, "repetition_penalty", 0.01, 100, usual->repetition_penalty);
    }
    sampling->presence_penalty = ts_reader_real(reader, "presence_penalty", -2, 2, 0);
    sampling->frequency_penalty = ts_reader_real(reader, "frequency_penalty", -2, 2, 0);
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

static void read_seed(ts_request_reader *reader) {
    ts_rpc_text body = reader->input->body;
    const json_t *value = ts_reader_value(reader, "seed");
    uint64_t *seed = &reader->request->generate.sampling.seed;
    *seed = reader->input->default_seed;
    reader->request->has_seed = value != NULL;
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
        ts_reader_refuse(reader, TS_INVALID, "seed must be a whole number of at most 64 bits");
    }
}

static void read_stop_strings(ts_request_reader *reader, const char *key) {
    ts_http_request *request = reader->request;
    const json_t *value = ts_reader_value(reader, key);
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        size_t bytes = json_string_length(stop);
        if (!json_is_string(stop) || bytes > TS_MAX_STOP_STRING_BYTES || count > TS_MAX_STOP_STRINGS) {
            ts_reader_refuse(reader, TS_INVALID, "%s must be a string of up to %d bytes, or a list of up to %d", key,
                             TS_MAX_STOP_STRING_BYTES, TS_MAX_STOP_STRINGS);
        } else if (bytes > 0) {
            ts_reader_keep(reader, &request->stop_text, json_string_value(stop), bytes);
            ts_reader_keep(reader, &request->stops, &(ts_rpc_text){NULL, bytes}, sizeof(ts_rpc_text));
        }
    }
    ts_rpc_text *stops = request->stops.data;
    request->generate.stops = stops;
    request->given_stops = request->generate.stop_count = request->stops.bytes / sizeof *stops;
    for (size_t i = 0, at = 0; i < request->generate.stop_count; at += stops[i++].bytes) {
        stops[i].data = (const char *)request->stop_text.data + at;
    }
}

static void read_limits(ts_request_reader *reader) {
    ts_http_request *request = reader->request;
    ts_generate_request *generate = &request->generate;
    generate->ignore_end_tokens = ts_reader_flag(reader, "ignore_eos", false);
    generate->min_tokens = (uint32_t)ts_reader_whole(reader, "min_tokens", 0, INT32_MAX, 0);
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

static void read_cache_salt(ts_request_reader *reader) {
    ts_http_request *request = reader->request;
    const json_t *salt = ts_reader_value(reader, "cache_salt");
    if (salt != NULL && (!json_is_string(salt) || json_string_length(salt) > MAX_SALT_BYTES)) {
        ts_reader_refuse(reader, TS_INVALID, "cache_salt must be a string of up to %d bytes", MAX_SALT_BYTES);
    }
    ts_reader_keep(reader, &request->cache_salt, json_string_value(salt), json_string_length(salt));
    request->generate.cache_salt = (ts_rpc_text){request->cache_salt.data, request->cache_salt.bytes};
}

void ts_read_settings(ts_request_reader *reader, const char *stop_key) {
    reader->request->form.streams = ts_reader_flag(reader, "stream", false);
    read_sampling(reader);
    read_seed(reader);
    read_stop_strings(reader, stop_key);
    read_limits(reader);
    read_cache_salt(reader);
}

void ts_read_max_tokens(ts_request_reader *reader, const char *key) {
    ts_generate_request *generate = &reader->request->generate;
    int max_tokens = ts_reader_whole(reader, key, 0, INT32_MAX, -1);
    if (max_tokens >= 0) {
        generate->max_tokens = (uint32_t)max_tokens;
        generate->prompt_only = max_tokens == 0;
    }
}
