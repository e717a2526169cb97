#include "common/jinja/text.h"

#include "common/text/utf8.h"

#include <string.h>
#include <utf8proc.h>

enum {
    SPARE_BYTES = 32
};

/* Several texts may view one store. Only one that ends at `used` can grow there, so no view ever changes. */
struct jinja_store {
    size_t used;
    size_t capacity;
    char bytes[]; /* [capacity], and then as many origins */
};

jinja_text jinja_own_text(const char *terminated) {
    return (jinja_text){.bytes = terminated, .length = strlen(terminated)};
}

jinja_text jinja_data_text(jinja_run *run, const char *bytes, size_t length) {
    bool *from_data = memset(jinja_allocate(run, length, sizeof(bool)), true, length);
    return (jinja_text){.bytes = bytes, .length = length, .from_data = from_data};
}

jinja_text jinja_cut(jinja_text text, size_t start, size_t end) {
    text.bytes += start;
    text.from_data = text.from_data != NULL ? text.from_data + start : NULL;
    text.length = end - start;
    return text;
}

bool jinja_text_is(jinja_text text, const char *word) {
    return text.length == strlen(word) && memcmp(text.bytes, word, text.length) == 0;
}

static bool *origins(jinja_store *store) {
    return (bool *)(store->bytes + store->capacity);
}

/* `otherwise` is the origin of a text that records none. */
static void store_text(jinja_store *store, jinja_text text, bool otherwise) {
    memcpy(store->bytes + store->used, text.bytes, text.length);
    if (text.from_data != NULL) {
        memcpy(origins(store) + store->used, text.from_data, text.length);
    } else {
        memset(origins(store) + store->used, otherwise, text.length);
    }
    store->used += text.length;
}

static void append(jinja_run *run, jinja_text *text, jinja_text more, bool otherwise) {
    if (more.length == 0) {
        return;
    }
    jinja_store *store = text->store;
    if (store == NULL || text->bytes + text->length != store->bytes + store->used ||
        more.length > store->capacity - store->used) {
        size_t capacity = (text->length + more.length) / 2 * 3 + SPARE_BYTES;
        store = jinja_allocate(run, sizeof *store + 2 * capacity, 1);
        *store = (jinja_store){.capacity = capacity};
        store_text(store, *text, false);
        *text = (jinja_text){store->bytes, text->length, origins(store), store};
    }
    store_text(store, more, otherwise);
    text->length += more.length;
}

void jinja_append(jinja_run *run, jinja_text *text, jinja_text more) {
    append(run, text, more, false);
}

void jinja_append_own(jinja_run *run, jinja_text *text, const char *terminated) {
    jinja_append(run, text, jinja_own_text(terminated));
}

void jinja_append_bytes(jinja_run *run, jinja_text *text, const char *bytes, size_t length, bool from_data) {
    append(run, text, (jinja_text){.bytes = bytes, .length = length}, from_data);
}

void jinja_append_code(jinja_run *run, jinja_text *text, int32_t code, bool from_data) {
    utf8proc_uint8_t bytes[4];
    size_t length = (size_t)utf8proc_encode_char(code, bytes);
    jinja_append_bytes(run, text, (const char *)bytes, length, from_data);
}

size_t jinja_find(jinja_run *run, jinja_text text, jinja_text needle, size_t start) {
    const char *match = memmem(text.bytes + start, text.length - start, needle.bytes, needle.length);
    size_t end = match != NULL ? (size_t)(match - text.bytes) : text.length;
    jinja_spend(run, 1);
    jinja_spend_on_bytes(run, end - start + needle.length);
    return match != NULL ? end : JINJA_NOT_FOUND;
}

jinja_character jinja_take_character(jinja_run *run, jinja_text *text) {
    jinja_spend(run, 1);
    ts_utf8_character first = ts_utf8_read(text->bytes, text->length);
    if (first.code < 0) {
        jinja_fail(run, TS_INVALID, "a string is not valid UTF-8");
    }
    jinja_character taken = {jinja_cut(*text, 0, first.bytes), first.code,
                             text->from_data != NULL && text->from_data[0]};
    *text = jinja_cut(*text, first.bytes, text->length);
    return taken;
}

static bool starts_character(char byte) {
    return ((unsigned char)byte & 0xc0) != 0x80;
}

size_t jinja_count_characters(jinja_run *run, jinja_text text) {
    jinja_spend_on_bytes(run, text.length);
    size_t count = 0;
    for (size_t at = 0; at < text.length; at++) {
        count += starts_character(text.bytes[at]);
    }
    return count;
}

static size_t offset_of_character(jinja_run *run, jinja_text text, size_t index) {
    size_t at = 0;
    while (at < text.length && !(starts_character(text.bytes[at]) && index-- == 0)) {
        at++;
    }
    jinja_spend_on_bytes(run, at);
    return at;
}

jinja_text jinja_cut_characters(jinja_run *run, jinja_text text, size_t start, size_t end) {
    return jinja_cut(text, offset_of_character(run, text, start), offset_of_character(run, text, end));
}

bool jinja_is_space(int32_t code) {
    const utf8proc_property_t *property = utf8proc_get_property(code);
    return property->category == UTF8PROC_CATEGORY_ZS || property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B || property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

static bool take_member(jinja_run *run, jinja_text *text, const jinja_text *set) {
    jinja_character first = jinja_take_character(run, text);
    return set != NULL ? jinja_find(run, *set, first.text, 0) != JINJA_NOT_FOUND : jinja_is_space(first.code);
}

jinja_text jinja_strip_start(jinja_run *run, jinja_text text, const jinja_text *set) {
    for (jinja_text rest = text; rest.length > 0 && take_member(run, &rest, set);) {
        text = rest;
    }
    return text;
}

jinja_text jinja_strip_end(jinja_run *run, jinja_text text, const jinja_text *set) {
    while (text.length > 0) {
        size_t last = text.length - 1;
        while (last > 0 && !starts_character(text.bytes[last])) {
            last--;
        }
        jinja_text tail = jinja_cut(text, last, text.length);
        if (!take_member(run, &tail, set)) {
            break;
        }
        text.length = last;
    }
    return text;
}
