#include "drafter_svc/api/fields/reader.h"

#include "common/formats/json_text.h"

#include <math.h>

#define ORIGIN "the request"

const char *ts_reader_field(ts_request_reader *reader, const char *key) {
    if (ts_reader_is_sound(reader)) {
        ts_rpc_text_repair(ts_rpc_text_of(key), reader->request->param, sizeof reader->request->param);
        json_object_del(reader->unread, key);
    }
    return key;
}

const json_t *ts_reader_value(ts_request_reader *reader, const char *key) {
    return ts_reader_is_sound(reader) ? ts_json_get(reader->fields, ts_reader_field(reader, key)) : NULL;
}

const json_t *ts_reader_list(ts_request_reader *reader, const char *key) {
    const json_t *value = ts_reader_value(reader, key);
    if (value != NULL && !json_is_array(value)) {
        ts_reader_refuse(reader, TS_INVALID, "%s must be a list", key);
    }
    return ts_reader_is_sound(reader) ? value : NULL;
}

ts_json_fields ts_reader_object(ts_request_reader *reader, const char *key) {
    return ts_json_child(reader->fields, ts_reader_field(reader, key));
}

void ts_reader_note(ts_request_reader *reader, ts_status status) {
    *reader->fields.status = status;
}

void ts_reader_keep(ts_request_reader *reader, ts_buffer *buffer, const void *data, size_t bytes) {
    if (ts_reader_is_sound(reader)) {
        ts_reader_note(reader, ts_buffer_append(buffer, data, bytes));
    }
}

void ts_reader_token_ids(ts_request_reader *reader, const json_t *list, ts_buffer *out) {
    bool sound = json_is_array(list);
    for (size_t i = 0; sound && i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        double id = json_number_value(entry);
        sound = json_is_number(entry) && id >= 0 && id < reader->model->vocabulary && id == floor(id);
        ts_reader_keep(reader, out, &(int32_t){sound ? (int32_t)id : 0}, sizeof(int32_t));
    }
    if (!sound) {
        ts_reader_refuse(reader, TS_INVALID, "%s must be a list of token ids from 0 to %d", reader->request->param,
                         reader->model->vocabulary - 1);
    }
}

float ts_reader_real(ts_request_reader *reader, const char *key, double min, double max, double fallback) {
    return (float)ts_json_number_or(reader->fields, ts_reader_field(reader, key), min, max, fallback);
}

int ts_reader_whole(ts_request_reader *reader, const char *key, int min, int max, int fallback) {
    return ts_json_int_or(reader->fields, ts_reader_field(reader, key), min, max, fallback);
}

bool ts_reader_flag(ts_request_reader *reader, const char *key, bool fallback) {
    return ts_json_bool_or(reader->fields, ts_reader_field(reader, key), fallback);
}

static json_t *check_stored(ts_request_reader *reader, json_t *value, int result) {
    if (result != 0) {
        ts_reader_refuse(reader, TS_EXHAUSTED, "out of memory");
    }
    return result == 0 ? value : NULL;
}

json_t *ts_reader_own(ts_request_reader *reader, json_t *value) {
    return ts_reader_push(reader, reader->made, value);
}

json_t *ts_reader_push(ts_request_reader *reader, json_t *list, json_t *value) {
    return check_stored(reader, value, json_array_append_new(list, value));
}

json_t *ts_reader_set(ts_request_reader *reader, json_t *object, const char *key, json_t *value) {
    return check_stored(reader, value, json_object_set_new(object, key, value));
}

static void read_model(ts_request_reader *reader) {
    const char *name = ts_json_string_or(reader->fields, ts_reader_field(reader, "model"), "");
    size_t bytes = json_string_length(ts_json_get(reader->fields, "model"));
    ts_http_request *request = reader->request;
    if (ts_reader_is_sound(reader) && bytes > 0) {
        ts_reader_note(
            reader, ts_served_model_find_name(reader->input->served, (ts_rpc_text){name, bytes}, &request->model_name));
        request->code = ts_reader_is_sound(reader) ? NULL : TS_MODEL_NOT_FOUND;
    }
}

ts_status ts_http_request_read(const ts_http_api *api, const ts_http_input *input, ts_http_request *out) {
    *out = (ts_http_request){.generate.api = api->path,
                             .choices_a_prompt = 1,
                             .context = input->context,
                             .model_name = input->served->names[0]};
    ts_json_usage usage = {0};
    json_t *object;
    TS_TRY(ts_client_json_parse_exact(input->body.data, input->body.bytes, ORIGIN, &usage, &object));
    ts_status status = TS_OK;
    ts_request_reader reader = {.api = api,
                                .input = input,
                                .model = input->served->text,
                                .fields = {object, ORIGIN, &status},
                                .usage = usage,
                                .made = json_array(),
                                .request = out};
    reader.unread = ts_reader_own(&reader, json_copy(object));
    read_model(&reader);
    api->read(&reader);
    json_decref(reader.made);
    json_decref(object);
    return status;
}
