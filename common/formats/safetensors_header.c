/* Jansson reads any header, and words every error. But it takes seconds and hundreds of megabytes over the headers of a
 * model of Kimi's size, so the one spelling that the safetensors library writes is first tried directly. */
#include "common/formats/safetensors_header.h"

#include "common/base/options.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const uint64_t MAX_SIZE = (1ULL << 53) - 1; /* a double holds every size up to this exactly */

static ts_header_text text_of(const char *string) {
    return (ts_header_text){string, string != NULL ? (int)strlen(string) : 0};
}

static int compare_names(const void *left, const void *right) {
    ts_header_text a = ((const ts_header_entry *)left)->name;
    ts_header_text b = ((const ts_header_entry *)right)->name;
    return a.bytes != b.bytes ? a.bytes - b.bytes : memcmp(a.data, b.data, (size_t)a.bytes);
}

/* Returns whether the names all differ. */
static bool sort_entries(ts_safetensors_header *header) {
    ts_header_entry *entries = header->entries.data;
    size_t count = ts_safetensors_header_count(header);
    if (count > 1) {
        qsort(entries, count, sizeof *entries, compare_names);
    }
    for (size_t i = 1; i < count; i++) {
        if (compare_names(&entries[i - 1], &entries[i]) == 0) {
            return false;
        }
    }
    return true;
}

/* The usual spelling: no spaces, no escapes, ASCII only, and the keys in one order. Each function returns whether what
 * it expects came next. */

typedef struct cursor {
    const char *at, *end;
} cursor;

static bool take(cursor *text, const char *expected) {
    size_t bytes = strlen(expected);
    bool found = (size_t)(text->end - text->at) >= bytes && memcmp(text->at, expected, bytes) == 0;
    text->at += found ? bytes : 0;
    return found;
}

static bool is_plain(char character) {
    return character >= ' ' && character <= '~' && character != '"' && character != '\\';
}

static bool take_string(cursor *text, ts_header_text *out) {
    if (!take(text, "\"")) {
        return false;
    }
    const char *start = text->at;
    while (text->at < text->end && is_plain(*text->at)) {
        text->at++;
    }
    *out = (ts_header_text){start, (int)(text->at - start)};
    return take(text, "\"");
}

static bool take_size(cursor *text, int64_t *out) {
    const char *start = text->at;
    while (text->at < text->end && isdigit((unsigned char)*text->at)) {
        text->at++;
    }
    size_t digits = (size_t)(text->at - start);
    return ts_parse_decimal(start, digits, MAX_SIZE, (uint64_t *)out) && (digits == 1 || *start != '0');
}

/* From after the opening bracket. */
static bool take_sizes(cursor *text, int64_t *out, int capacity, int *count) {
    for (*count = 0; !take(text, "]"); ++*count) {
        if (*count == capacity || (*count > 0 && !take(text, ",")) || !take_size(text, &out[*count])) {
            return false;
        }
    }
    return true;
}

static bool take_metadata(cursor *text) {
    for (bool first = true; !take(text, "}"); first = false) {
        ts_header_text unused;
        if (!((first || take(text, ",")) && take_string(text, &unused) && take(text, ":") &&
              take_string(text, &unused))) {
            return false;
        }
    }
    return true;
}

static bool take_member(cursor *text, ts_buffer *entries) {
    if (take(text, "\"__metadata__\"")) {
        return take(text, ":{") && take_metadata(text);
    }
    ts_header_entry entry = {0};
    return take_string(text, &entry.name) && take(text, ":{\"dtype\":") && take_string(text, &entry.dtype) &&
           take(text, ",\"shape\":[") && take_sizes(text, entry.shape, TS_MAX_TENSOR_RANK, &entry.rank) &&
           take(text, ",\"data_offsets\":[") && take_sizes(text, entry.range, 2, &entry.range_count) &&
           take(text, "}") && ts_buffer_append(entries, &entry, sizeof entry) == TS_OK;
}

static bool read_usual_spelling(cursor text, ts_safetensors_header *out) {
    while (text.end > text.at && text.end[-1] == ' ') {
        text.end--;
    }
    for (bool first = true; first || !take(&text, "}"); first = false) {
        if (!take(&text, first ? "{" : ",") || !take_member(&text, &out->entries)) {
            return false;
        }
    }
    return text.at == text.end && sort_entries(out);
}

/* Any other JSON. */

/* Reads a list of at most `capacity` sizes. Returns how many, or -1. */
static int read_sizes(const json_t *list, int64_t *out, size_t capacity) {
    if (!json_is_array(list) || json_array_size(list) > capacity) {
        return -1;
    }
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        double size = json_number_value(entry);
        if (!json_is_number(entry) || size < 0 || size > (double)MAX_SIZE || size != floor(size)) {
            return -1;
        }
        out[i] = (int64_t)size;
    }
    return (int)json_array_size(list);
}

static ts_status read_any_spelling(const char *text, size_t bytes, const char *origin, ts_safetensors_header *out) {
    TS_TRY(ts_json_parse(text, bytes, origin, &out->parsed));
    json_object_del(out->parsed, "__metadata__");
    const char *name;
    json_t *fields;
    json_object_foreach(out->parsed, name, fields) {
        ts_header_entry entry = {.name = text_of(name),
                                 .dtype = text_of(json_string_value(json_object_get(fields, "dtype")))};
        entry.rank = read_sizes(json_object_get(fields, "shape"), entry.shape, TS_MAX_TENSOR_RANK);
        entry.range_count = read_sizes(json_object_get(fields, "data_offsets"), entry.range, 2);
        TS_TRY(ts_buffer_append(&out->entries, &entry, sizeof entry));
    }
    sort_entries(out);
    return TS_OK;
}

ts_status ts_safetensors_header_read(const char *text, size_t bytes, const char *origin, ts_safetensors_header *out) {
    *out = (ts_safetensors_header){0};
    if (read_usual_spelling((cursor){text, text + bytes}, out)) {
        return TS_OK;
    }
    out->entries.bytes = 0;
    return read_any_spelling(text, bytes, origin, out);
}

void ts_safetensors_header_free(ts_safetensors_header *header) {
    ts_buffer_free(&header->entries);
    json_decref(header->parsed);
    header->parsed = NULL;
}

const ts_header_entry *ts_safetensors_header_find(const ts_safetensors_header *header, const char *name) {
    ts_header_entry key = {.name = text_of(name)};
    size_t count = ts_safetensors_header_count(header);
    return count > 0 ? bsearch(&key, header->entries.data, count, sizeof key, compare_names) : NULL;
}
