/* The methods of strings, and the filters that work on text. `self` is always a string. */
#include "common/jinja/access.h"
#include "common/jinja/builtins.h"
#include "common/jinja/compare.h"
#include "common/jinja/letters.h"
#include "common/jinja/print.h"

enum {
    AT_START = 1,
    AT_END = 2,
};

static jinja_value change_case(const jinja_call *call) {
    return jinja_string(jinja_change_case(call->run, call->self.text, (jinja_capitals)call->variant));
}

static jinja_value strip(const jinja_call *call) {
    jinja_text text = call->self.text;
    jinja_text characters = jinja_is_given(call->at[0]) ? jinja_expect_string(call->run, call->at[0]) : text;
    const jinja_text *set = jinja_is_given(call->at[0]) ? &characters : NULL;
    text = call->variant & AT_START ? jinja_strip_start(call->run, text, set) : text;
    return jinja_string(call->variant & AT_END ? jinja_strip_end(call->run, text, set) : text);
}

static bool has_affix(const jinja_call *call, jinja_value affix) {
    jinja_text text = call->self.text;
    size_t length = jinja_expect_string(call->run, affix).length;
    if (length > text.length) {
        return false;
    }
    size_t start = call->variant == AT_START ? 0 : text.length - length;
    jinja_value part = jinja_string(jinja_cut(text, start, start + length));
    return jinja_equal(call->run, &part, &affix);
}

static jinja_value has_any_affix(const jinja_call *call) {
    if (call->at[0].kind != JINJA_TUPLE) {
        return jinja_boolean(has_affix(call, call->at[0]));
    }
    jinja_list affixes = call->at[0].list;
    jinja_spend(call->run, affixes.count);
    bool found = false;
    for (size_t i = 0; !found && i < affixes.count; i++) {
        found = has_affix(call, affixes.items[i]);
    }
    return jinja_boolean(found);
}

static jinja_value remove_affix(const jinja_call *call) {
    size_t removed = has_affix(call, call->at[0]) ? call->at[0].text.length : 0;
    size_t start = call->variant == AT_START ? removed : 0;
    return jinja_string(jinja_cut(call->self.text, start, start + call->self.text.length - removed));
}

/* A limit that is absent or negative is no limit. */
static size_t limit_of(jinja_run *run, jinja_value limit) {
    return jinja_is_given(limit) && jinja_expect_integer(run, limit) >= 0 ? (size_t)limit.integer : SIZE_MAX;
}

static jinja_list split_at(jinja_run *run, jinja_text text, jinja_text separator, size_t most_cuts) {
    if (separator.length == 0) {
        jinja_fail(run, TS_UNSUPPORTED, "searching for an empty string is not supported");
    }
    jinja_list parts = {0};
    size_t start = 0;
    while (parts.count < most_cuts) {
        size_t end = jinja_find(run, text, separator, start);
        if (end == JINJA_NOT_FOUND) {
            break;
        }
        jinja_push(run, &parts, jinja_string(jinja_cut(text, start, end)));
        start = end + separator.length;
    }
    jinja_push(run, &parts, jinja_string(jinja_cut(text, start, text.length)));
    return parts;
}

/* Takes off and returns all before the first character that `ends` it. */
static jinja_text take_until(jinja_run *run, jinja_text *text, bool (*ends)(int32_t code)) {
    jinja_text whole = *text;
    for (jinja_text rest = whole; rest.length > 0 && !ends(jinja_take_character(run, &rest).code);) {
        *text = rest;
    }
    return jinja_cut(whole, 0, whole.length - text->length);
}

static jinja_list split_words(jinja_run *run, jinja_text text, size_t most_cuts) {
    jinja_list words = {0};
    for (text = jinja_strip_start(run, text, NULL); text.length > 0; text = jinja_strip_start(run, text, NULL)) {
        if (words.count == most_cuts) {
            jinja_push(run, &words, jinja_string(text));
            break;
        }
        jinja_push(run, &words, jinja_string(take_until(run, &text, jinja_is_space)));
    }
    return words;
}

static jinja_value split(const jinja_call *call) {
    jinja_run *run = call->run;
    size_t most_cuts = limit_of(run, call->at[1]);
    return jinja_sequence(JINJA_LIST,
                          jinja_is_given(call->at[0])
                              ? split_at(run, call->self.text, jinja_expect_string(run, call->at[0]), most_cuts)
                              : split_words(run, call->self.text, most_cuts));
}

static bool ends_line(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 || code == 0x2028 ||
           code == 0x2029;
}

static jinja_list lines_of(jinja_run *run, jinja_text text) {
    jinja_list lines = {0};
    while (text.length > 0) {
        jinja_push(run, &lines, jinja_string(take_until(run, &text, ends_line)));
        if (text.length > 0 && jinja_take_character(run, &text).code == '\r' && text.length > 0 &&
            text.bytes[0] == '\n') {
            jinja_take_character(run, &text);
        }
    }
    return lines;
}

static jinja_value split_lines(const jinja_call *call) {
    return jinja_sequence(JINJA_LIST, lines_of(call->run, call->self.text));
}

static jinja_value indent(const jinja_call *call) {
    jinja_run *run = call->run;
    jinja_text margin = jinja_indentation(run, jinja_is_given(call->at[0]) ? call->at[0] : jinja_integer(4));
    jinja_text text = call->self.text;
    jinja_append_own(run, &text, "\n");
    jinja_list lines = lines_of(run, text);
    jinja_text indented = jinja_own_text("");
    for (size_t i = 0; i < lines.count; i++) {
        jinja_append_own(run, &indented, i > 0 ? "\n" : "");
        if (i == 0 ? jinja_is_true(call->at[1]) : jinja_is_true(lines.items[i]) || jinja_is_true(call->at[2])) {
            jinja_append(run, &indented, margin);
        }
        jinja_append(run, &indented, lines.items[i].text);
    }
    return jinja_string(indented);
}

static jinja_value replace(const jinja_call *call) {
    jinja_run *run = call->run;
    jinja_list parts = split_at(run, call->self.text, jinja_to_text(run, call->at[0]), limit_of(run, call->at[2]));
    return jinja_string(jinja_join(run, parts, jinja_to_text(run, call->at[1])));
}

static jinja_value count(const jinja_call *call) {
    jinja_text needle = jinja_expect_string(call->run, call->at[0]);
    return jinja_integer((int64_t)split_at(call->run, call->self.text, needle, SIZE_MAX).count - 1);
}

static jinja_value find(const jinja_call *call) {
    jinja_text text = call->self.text;
    size_t at = jinja_find(call->run, text, jinja_expect_string(call->run, call->at[0]), 0);
    return jinja_integer(at == JINJA_NOT_FOUND ? -1
                                               : (int64_t)jinja_count_characters(call->run, jinja_cut(text, 0, at)));
}

static jinja_value join(const jinja_call *call) {
    return jinja_string(jinja_join(call->run, jinja_items(call->run, call->at[0]), call->self.text));
}

/* `field` is what stands between the braces: nothing, a position or a name. */
static jinja_value field_value(const jinja_call *call, jinja_text field, int64_t *next_position) {
    bool by_name = field.length > 0 && (field.bytes[0] < '0' || field.bytes[0] > '9');
    jinja_value among = by_name ? jinja_mapping(call->rest.named) : jinja_sequence(JINJA_LIST, call->rest.positional);
    jinja_value value = jinja_follow(
        call->run, among, field.length > 0 ? jinja_string(field) : jinja_integer((*next_position)++), jinja_find_item);
    if (value.kind == JINJA_UNDEFINED) {
        jinja_fail(call->run, TS_UNSUPPORTED, "format supports only {}, {0} and {name}, with an argument for each");
    }
    return value;
}

static jinja_value format(const jinja_call *call) {
    jinja_run *run = call->run;
    jinja_text result = jinja_own_text("");
    int64_t next_position = 0;
    for (jinja_text rest = call->self.text; rest.length > 0;) {
        jinja_character next = jinja_take_character(run, &rest);
        bool is_brace = next.code == '{' || next.code == '}';
        if (!is_brace || (rest.length > 0 && rest.bytes[0] == next.code)) {
            jinja_append(run, &result, next.text);
            rest = jinja_cut(rest, is_brace, rest.length);
            continue;
        }
        size_t end = jinja_find(run, rest, jinja_own_text("}"), 0);
        if (next.code == '}' || end == JINJA_NOT_FOUND) {
            jinja_fail(run, TS_INVALID, "a format has a brace without its partner");
        }
        jinja_append(run, &result, jinja_to_text(run, field_value(call, jinja_cut(rest, 0, end), &next_position)));
        rest = jinja_cut(rest, end + 1, rest.length);
    }
    return jinja_string(result);
}

const jinja_builtin JINJA_STRING_METHODS[] = {
    {"capitalize", change_case, .variant = JINJA_FIRST_CAPITAL},
    {"count", count, .parameters = {"sub"}},
    {"endswith", has_any_affix, {"suffix"}, .variant = AT_END},
    {"find", find, .parameters = {"sub"}},
    {"format", format, .takes_rest = true},
    {"join", join, .parameters = {"iterable"}},
    {"lower", change_case, .variant = JINJA_NO_CAPITALS},
    {"lstrip", strip, {"chars"}, .variant = AT_START},
    {"removeprefix", remove_affix, {"prefix"}, .variant = AT_START},
    {"removesuffix", remove_affix, {"suffix"}, .variant = AT_END},
    {"replace", replace, .parameters = {"old", "new", "count"}},
    {"rstrip", strip, {"chars"}, .variant = AT_END},
    {"split", split, .parameters = {"sep", "maxsplit"}},
    {"splitlines", .function = split_lines},
    {"startswith", has_any_affix, {"prefix"}, .variant = AT_START},
    {"strip", strip, {"chars"}, .variant = AT_START | AT_END},
    {"title", change_case, .variant = JINJA_CAPITALS_AFTER_NON_LETTERS},
    {"upper", change_case, .variant = JINJA_ALL_CAPITALS},
    {0},
};

const jinja_builtin JINJA_STRING_FILTERS[] = {
    {"capitalize", change_case, .variant = JINJA_FIRST_CAPITAL},
    {"indent", indent, .parameters = {"width", "first", "blank"}},
    {"lower", change_case, .variant = JINJA_NO_CAPITALS},
    {"replace", replace, .parameters = {"old", "new", "count"}},
    {"title", change_case, .variant = JINJA_CAPITALS_AFTER_BREAKS},
    {"trim", strip, {"chars"}, .variant = AT_START | AT_END},
    {"upper", change_case, .variant = JINJA_ALL_CAPITALS},
    {0},
};
