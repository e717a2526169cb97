#include "common/jinja/lexer.h"

#include "common/jinja/arithmetic.h"
#include "common/text/utf8.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct lexer {
    jinja_run *run;
    const char *start, *at, *end; /* in a terminated copy of the source */
    const jinja_token **link;     /* where the next token goes */
} lexer;

static jinja_text span(const char *start, const char *end) {
    return (jinja_text){.bytes = start, .length = (size_t)(end - start)};
}

static void advance(lexer *state, const char *to) {
    for (; state->at < to; state->at++) {
        state->run->line += *state->at == '\n';
    }
}

static bool looks_at(const lexer *state, const char *word) {
    return strncmp(state->at, word, strlen(word)) == 0;
}

static void skip_space(lexer *state) {
    advance(state, jinja_strip_start(state->run, span(state->at, state->end), NULL).bytes);
}

static jinja_token *emit(lexer *state, jinja_token_kind kind, jinja_value value) {
    jinja_token *token = jinja_allocate(state->run, 1, sizeof *token);
    *token = (jinja_token){kind, state->run->line, value, token};
    *state->link = token;
    state->link = &token->next;
    return token;
}

static void emit_text(lexer *state, jinja_token_kind kind, jinja_text text) {
    char *copy = memcpy(jinja_allocate(state->run, text.length + 1, 1), text.bytes, text.length);
    copy[text.length] = '\0';
    emit(state, kind, jinja_string(span(copy, copy + text.length)));
}

static void take(lexer *state, jinja_token_kind kind, size_t bytes) {
    emit_text(state, kind, span(state->at, state->at + bytes));
    state->at += bytes;
}

/* Reads from `fewest` to `most` digits. */
static int32_t read_code(lexer *state, int base, size_t fewest, size_t most) {
    char digits[9] = {0};
    size_t count = 0;
    while (count < most && (base == 16 ? isxdigit((unsigned char)*state->at) : *state->at >= '0' && *state->at < '8')) {
        digits[count++] = *state->at++;
    }
    long code = strtol(digits, NULL, base);
    if (count < fewest || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) {
        jinja_fail(state->run, TS_INVALID, "an escape in a string names no character");
    }
    return (int32_t)code;
}

/* After the backslash, which stays unless Python knows the escape. */
static int32_t read_escape(lexer *state) {
    static const char LETTERS[] = "ntr\\'\"abfv";
    static const char MEANINGS[] = "\n\t\r\\'\"\a\b\f\v";
    char letter = *state->at;
    const char *known = memchr(LETTERS, letter, sizeof LETTERS - 1);
    if (known != NULL) {
        state->at++;
        return MEANINGS[known - LETTERS];
    }
    if (letter == 'N') {
        jinja_fail(state->run, TS_UNSUPPORTED, "naming a character with \\N is not supported");
    }
    size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (digits > 0) {
        state->at++;
        return read_code(state, 16, digits, digits);
    }
    return letter >= '0' && letter < '8' ? read_code(state, 8, 1, 3) : '\\';
}

static void read_string(lexer *state) {
    int first_line = state->run->line;
    char quote = *state->at++;
    jinja_text text = jinja_own_text("");
    while (*state->at != quote) {
        if (state->at == state->end) {
            state->run->line = first_line;
            jinja_fail(state->run, TS_INVALID, "a string is never closed");
        }
        if (looks_at(state, "\\\n")) {
            advance(state, state->at + 2);
        } else if (*state->at == '\\') {
            state->at++;
            jinja_append_code(state->run, &text, read_escape(state), false);
        } else {
            jinja_append(state->run, &text, span(state->at, state->at + 1));
            advance(state, state->at + 1);
        }
    }
    state->at++;
    emit_text(state, JINJA_TOKEN_LITERAL, text);
}

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

static bool continues_name(char byte) {
    return isalnum((unsigned char)byte) || byte == '_';
}

static void read_number(lexer *state) {
    char *end;
    errno = 0;
    jinja_value number = jinja_integer(strtoll(state->at, &end, 10));
    /* In items.0.1, the digits are two indices. */
    if (state->at[-1] != '.' && ((end[0] == '.' && is_digit(end[1])) || end[0] == 'e' || end[0] == 'E')) {
        number = jinja_float(strtod(state->at, &end));
    } else if (errno == ERANGE) {
        jinja_refuse_large_integer(state->run);
    }
    if (*end == '_' || (*state->at == '0' && end == state->at + 1 && *end != '\0' && strchr("xXoObB", *end))) {
        jinja_fail(state->run, TS_UNSUPPORTED, "only plain decimal numbers are supported");
    }
    emit(state, JINJA_TOKEN_LITERAL, number);
    state->at = end;
}

static void read_token(lexer *state) {
    if (*state->at == '"' || *state->at == '\'') {
        read_string(state);
    } else if (is_digit(*state->at)) {
        read_number(state);
    } else if (continues_name(*state->at)) {
        size_t bytes = 1;
        while (continues_name(state->at[bytes])) {
            bytes++;
        }
        take(state, JINJA_TOKEN_NAME, bytes);
    } else if (*state->at != '\0' && strchr("+-*/%~[](){}<>=!.:|,", *state->at) != NULL) {
        bool doubled = strchr("*/", *state->at) != NULL && state->at[1] == *state->at;
        take(state, JINJA_TOKEN_SYMBOL, doubled || (strchr("=!<>", *state->at) != NULL && state->at[1] == '=') ? 2 : 1);
    } else {
        jinja_fail(state->run, TS_INVALID, "the character U+%04X cannot stand in a tag",
                   ts_utf8_read(state->at, (size_t)(state->end - state->at)).code);
    }
}

/* If the tag ends here, passes its end and the white space that goes with it. */
static bool pass_end(lexer *state, const char *closer) {
    bool is_block = closer[0] != '}';
    bool strips = *state->at == '-';
    bool keeps = *state->at == '+' && is_block;
    if (strncmp(state->at + (strips || keeps), closer, 2) != 0) {
        return false;
    }
    state->at += (strips || keeps) + 2;
    if (strips) {
        skip_space(state);
    } else if (is_block && !keeps && *state->at == '\n') {
        advance(state, state->at + 1);
    }
    return true;
}

/* After the opener and its sign. */
static void read_tag(lexer *state, const char *closer) {
    int first_line = state->run->line;
    bool is_comment = closer[0] == '#';
    for (int open_braces = 0;;) {
        skip_space(state);
        int line = state->run->line;
        if (state->at == state->end) {
            state->run->line = first_line;
            jinja_fail(state->run, TS_INVALID, "a tag is never closed by %s", closer);
        }
        if (open_braces == 0 && pass_end(state, closer)) {
            if (!is_comment) {
                emit(state, JINJA_TOKEN_SYMBOL, jinja_string(jinja_own_text(closer)))->line = line;
            }
            return;
        }
        if (is_comment) {
            state->at += ts_utf8_read(state->at, (size_t)(state->end - state->at)).bytes;
        } else {
            open_braces += (*state->at == '{') - (*state->at == '}' && open_braces > 0);
            read_token(state);
        }
    }
}

/* The text up to a tag, without the white space that the tag takes away. */
static jinja_text text_before(const lexer *state, const char *tag) {
    jinja_text text = span(state->at, tag);
    if (tag == state->end || tag[2] == '+' || (tag[1] == '{' && tag[2] != '-')) {
        return text;
    }
    if (tag[2] == '-') {
        return jinja_strip_end(state->run, text, NULL);
    }
    const char *line = tag;
    while (line > state->at && line[-1] != '\n') {
        line--;
    }
    bool starts_line = line == state->start || line[-1] == '\n';
    return starts_line && jinja_strip_start(state->run, span(line, tag), NULL).length == 0 ? span(state->at, line)
                                                                                           : text;
}

/* Jinja reads every line ending as \n, and drops the last one. */
static void load_source(lexer *state, const char *source, size_t bytes) {
    char *copy = jinja_allocate(state->run, bytes + 1, 1);
    size_t length = 0;
    for (size_t i = 0; i < bytes; i++) {
        if (source[i] != '\n' || i == 0 || source[i - 1] != '\r') {
            copy[length++] = source[i] == '\r' ? '\n' : source[i];
        }
    }
    length -= length > 0 && copy[length - 1] == '\n';
    copy[length] = '\0';
    state->start = state->at = copy;
    state->end = copy + length;
    size_t valid = ts_utf8_valid_bytes(copy, length);
    if (valid < length) {
        advance(state, copy + valid);
        jinja_fail(state->run, TS_INVALID, "the template is not valid UTF-8");
    }
}

const jinja_token *jinja_lex(jinja_run *run, const char *source, size_t bytes) {
    const jinja_token *first = NULL;
    lexer state = {.run = run, .link = &first};
    run->line = 1;
    load_source(&state, source, bytes);
    while (state.at < state.end) {
        const char *tag = state.at;
        while (tag < state.end && !(tag[0] == '{' && (tag[1] == '{' || tag[1] == '%' || tag[1] == '#'))) {
            tag++;
        }
        jinja_text text = text_before(&state, tag);
        if (text.length > 0) {
            emit_text(&state, JINJA_TOKEN_TEXT, text);
        }
        advance(&state, tag);
        if (tag < state.end) {
            if (tag[1] != '#') {
                emit_text(&state, JINJA_TOKEN_SYMBOL, span(tag, tag + 2));
            }
            state.at += tag[2] == '-' || tag[2] == '+' ? 3 : 2;
            read_tag(&state, tag[1] == '{' ? "}}" : tag[1] == '%' ? "%}" : "#}");
        }
    }
    emit_text(&state, JINJA_TOKEN_END, jinja_own_text(""));
    return first;
}
