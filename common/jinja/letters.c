#include "common/jinja/letters.h"

#include <string.h>
#include <utf8proc.h>

static bool capital_follows(int32_t code, jinja_capitals capitals) {
    switch (capitals) {
    case JINJA_CAPITALS_AFTER_NON_LETTERS:
        return utf8proc_category(code) < UTF8PROC_CATEGORY_LU || utf8proc_category(code) > UTF8PROC_CATEGORY_LT;
    case JINJA_CAPITALS_AFTER_BREAKS:
        return jinja_is_space(code) || (code > 0 && code < 0x80 && strchr("-({[<", code) != NULL);
    default:
        return capitals == JINJA_ALL_CAPITALS;
    }
}

jinja_text jinja_change_case(jinja_run *run, jinja_text text, jinja_capitals capitals) {
    enum {
        SHARP_S = 0xdf
    };
    jinja_text changed = jinja_own_text("");
    for (bool capital = capitals != JINJA_NO_CAPITALS; text.length > 0;) {
        jinja_character next = jinja_take_character(run, &text);
        int32_t code = capital && next.code != SHARP_S ? utf8proc_toupper(next.code) : utf8proc_tolower(next.code);
        jinja_append_code(run, &changed, code, next.from_data);
        capital = capital_follows(next.code, capitals);
    }
    return changed;
}
