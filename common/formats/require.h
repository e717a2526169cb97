/* Config keys that would change the mathematics, of which only one value is implemented. Each function accepts that
 * value or an absent key, and refuses anything else by name, with TS_UNSUPPORTED. */
#ifndef TS_COMMON_FORMATS_REQUIRE_H
#define TS_COMMON_FORMATS_REQUIRE_H

#include "common/formats/json.h"

void ts_require_number(ts_json_fields fields, const char *key, double value);
void ts_require_bool(ts_json_fields fields, const char *key, bool value);
void ts_require_string(ts_json_fields fields, const char *key, const char *value);
void ts_require_absent(ts_json_fields fields, const char *key);

/* The first of the config's "architectures", or `fallback`. */
const char *ts_config_architecture(ts_json_fields fields, const char *fallback);

/* The config's num_key_value_heads, which must divide `heads`; or `heads`. */
int ts_config_kv_heads(ts_json_fields fields, int heads);

#endif
