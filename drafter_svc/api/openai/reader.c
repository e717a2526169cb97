#include "drafter_svc/api/openai/reader.h"

#include <math.h>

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
        ts_json_refuse(reader->fields, TS_INVALID, "%s must be a list of token ids from 0 to %d",
                       reader->request->param, reader->model->vocabulary - 1);
    }
}

float ts_reader_real(ts_request_reader *reader, const char *key, double min, double max, double fallback) {
    return (float)ts_json_number_or(reader->fields, ts_reader_field(reader, key), min, max, fallback);
}

int ts_reader_whole(ts_request_reader *reader, const char *key, int min, int max, int fallback) {
    return ts_json_int_or(reader->fields, ts_reader_field(reader, key), min, max, fallback);
}

bool ts_reader_flag(ts_request_reader *reader, const char *key) {
    return ts_json_bool_or(reader->fields, ts_reader_field(reader, key), false);
}
