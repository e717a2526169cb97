#include "common/text/utf8.h"

ts_utf8_character ts_utf8_read(const char *text, size_t bytes) {
    const unsigned char *at = (const unsigned char *)text;
    int lead = at[0];
    if (lead < 0x80) {
        return (ts_utf8_character){lead, 1};
    }
    if (lead < 0xc2 || lead > 0xf4) {
        return (ts_utf8_character){TS_UTF8_INVALID, 1};
    }
    size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    int32_t code = lead & (0x7f >> length);
    /* The second byte's range rules out overlong forms, surrogates and code points above U+10FFFF. */
    int lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    int highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    for (size_t i = 1; i < length; i++) {
        if (i == bytes) {
            return (ts_utf8_character){TS_UTF8_CUT, i};
        }
        if (at[i] < lowest || at[i] > highest) {
            return (ts_utf8_character){TS_UTF8_INVALID, i};
        }
        code = code << 6 | (at[i] & 0x3f);
        lowest = 0x80;
        highest = 0xbf;
    }
    return (ts_utf8_character){code, length};
}

size_t ts_utf8_valid_bytes(const char *text, size_t bytes) {
    size_t valid = 0;
    while (valid < bytes) {
        ts_utf8_character character = ts_utf8_read(text + valid, bytes - valid);
        if (character.code < 0) {
            break;
        }
        valid += character.bytes;
    }
    return valid;
}

bool ts_is_white_space(int32_t code) {
    return (code >= 0x09 && code <= 0x0d) || code == 0x20 || code == 0x85 || code == 0xa0 || code == 0x1680 ||
           (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 || code == 0x202f || code == 0x205f ||
           code == 0x3000;
}
