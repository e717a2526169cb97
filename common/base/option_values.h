/* Parses and prints one option's value. Only the option table uses this. */
#ifndef TS_COMMON_BASE_OPTION_VALUES_H
#define TS_COMMON_BASE_OPTION_VALUES_H

#include "common/base/options.h"

enum {
    TS_OPTION_TEXT_BYTES = 256
};

/* What stands for the value: "N", "N|auto", "cpu|cuda", or nothing for a flag. */
void ts_option_describe_value(const ts_option *option, char text[TS_OPTION_TEXT_BYTES]);

/* Leaves the text empty if the option has no default worth showing. */
void ts_option_describe_default(const ts_option *option, char text[TS_OPTION_TEXT_BYTES]);

/* Checks `value`, which is borrowed, and sets the option's variable and `given`. A flag's value is "". */
ts_status ts_option_store(ts_option *option, const char *value);

#endif
