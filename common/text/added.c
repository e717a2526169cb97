#include "common/text/added.h"

#include "common/text/utf8.h"

#include <string.h>
#include <utf8proc.h>

/* Unicode's \w: letters, which the circled and squared ones count as, marks, digits, connectors and joiners. */
static bool is_word_character(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           code == 0x200c || code == 0x200d || (code >= 0x24b6 && code <= 0x24e9) ||
           (code >= 0x1f130 && code <= 0x1f149) || (code >= 0x1f150 && code <= 0x1f169) ||
           (code >= 0x1f170 && code <= 0x1f189);
}

static ts_utf8_character character_at(const ts_added_search *search, size_t at) {
    return ts_utf8_read(search->text + at, search->bytes - at);
}

static ts_utf8_character character_before(const ts_added_search *search, size_t at) {
    do {
        at--;
    } while (((unsigned char)search->text[at] & 0xc0) == 0x80);
    return character_at(search, at);
}

static bool touches_word(const ts_added_search *search, size_t start, size_t end) {
    return (start > 0 && is_word_character(character_before(search, start).code)) ||
           (end < search->bytes && is_word_character(character_at(search, end).code));
}

static size_t strip_left(const ts_added_search *search, size_t start) {
    while (start > search->given && ts_is_white_space(character_before(search, start).code)) {
        start -= character_before(search, start).bytes;
    }
    return start;
}

/* A token that is itself a space may lie inside the last run, which is not walked again. */
static size_t strip_right(ts_added_search *search, size_t end) {
    end = end > search->spaces_end ? end : search->spaces_end;
    while (end < search->bytes && ts_is_white_space(character_at(search, end).code)) {
        end += character_at(search, end).bytes;
    }
    search->spaces_end = end;
    return end;
}

ts_added_find ts_added_next(ts_added_search *search) {
    size_t given = search->given;
    while (search->at < search->bytes) {
        size_t start = search->at;
        int32_t id = ts_vocabulary_match_added(search->vocabulary, search->text + start, search->bytes - start,
                                               search->normalized);
        ts_token token = ts_vocabulary_token(search->vocabulary, id);
        if (id >= 0 && search->stays_text != NULL && memchr(search->stays_text + start, true, token.bytes) != NULL) {
            id = -1;
        }
        search->at += id < 0 ? 1 : token.bytes;
        if (id < 0 || (token.flags.single_word && touches_word(search, start, search->at))) {
            continue;
        }
        start = token.flags.lstrip ? strip_left(search, start) : start;
        search->given = token.flags.rstrip ? strip_right(search, search->at) : search->at;
        return (ts_added_find){search->text + given, start > given ? start - given : 0, id};
    }
    return (ts_added_find){search->text + given, search->bytes - given, -1};
}
