#include "drafter_svc/api/openai/request.h"

#include "drafter_svc/api/fields/prompts.h"
#include "drafter_svc/api/fields/settings.h"
#include "drafter_svc/api/fields/unread.h"
#include "kernels/base/arithmetic.h"

static void read_form(ts_request_reader *reader) {
    ts_response_form *form = &reader->request->form;
    form->has_token_ids = ts_reader_flag(reader, "return_token_ids", false);
    ts_json_fields options = ts_reader_object(reader, "stream_options");
    form->streams_usage = ts_json_bool_or(options, "include_usage", false);
    form->streams_running_usage = ts_json_bool_or(options, "continuous_usage_stats", false);
    ts_refuse_other_members(reader, "stream_options",
                            (const char *[]){"include_usage", "continuous_usage_stats", "include_obfuscation", NULL});
}

static void read_choices(ts_request_reader *reader) {
    int count = reader->request->choices_a_prompt = ts_reader_whole(reader, "n", 1, TS_MAX_CHOICES, 1);
    if (ts_reader_whole(reader, "best_of", 1, INT32_MAX, count) > count) {
        ts_reader_refuse(reader, TS_UNSUPPORTED, "best_of is not supported beyond n");
    }
}

static void read_prediction(ts_request_reader *reader) {
    ts_http_request *request = reader->request;
    const json_t *prediction = ts_reader_object(reader, "prediction").object;
    const json_t *content = ts_member(prediction, "content");
    ts_buffer joined = {0};
    size_t count = json_is_array(content) ? json_array_size(content) : prediction != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *text = json_is_array(content) ? ts_member(json_array_get(content, i), "text") : content;
        if (!json_is_string(text)) {
            ts_reader_refuse(reader, TS_INVALID, "prediction.content must be a string, or a list of parts with text");
        }
        ts_reader_keep(reader, &joined, json_string_value(text), json_string_length(text));
    }
    if (ts_reader_is_sound(reader)) {
        ts_reader_note(reader,
                       ts_text_model_encode_prediction(reader->model, (ts_rpc_text){joined.data, joined.bytes},
                                                       &request->prediction, &request->generate.prediction_count));
        request->generate.prediction_ids = request->prediction;
    }
    ts_buffer_free(&joined);
}

void ts_openai_read(ts_request_reader *reader, int default_max_tokens, ts_answer_format *format) {
    ts_read_settings(reader, "stop");
    read_form(reader);
    reader->request->generate.max_tokens = (uint32_t)default_max_tokens;
    ts_read_max_tokens(reader, "max_tokens");
    ts_read_max_tokens(reader, "max_completion_tokens");
    read_choices(reader);
    read_prediction(reader);
    ts_take_format(reader, "response_format", ts_reader_value(reader, "response_format"), format);
    ts_read_guides(reader, format);
}

void ts_openai_read_alternatives(ts_request_reader *reader, const char *key) {
    int most = ts_min(reader->model->vocabulary, TS_MAX_TOP_LOGPROBS);
    reader->request->generate.sampling.top_logprobs = (uint32_t)ts_reader_whole(reader, key, 0, most, 0);
}
