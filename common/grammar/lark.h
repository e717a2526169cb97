/* Writes grammars in llguidance's dialect of Lark, so that no text of a request can add a rule. In that dialect
 * `<[id]>` is one token, which is the only way to name an added token, and a name in capitals is one lexeme:
 *
 *     start: TEXT (call TEXT)*
 *     call: <[151657]> "\n{\"name\": \"f\", \"arguments\": " arguments "}\n" <[151658]>
 *     arguments: %json {...}
 *     TEXT: /(?s:.*)/
 *
 * Any thread may call these. None needs llguidance. After a failure, the buffer can only be freed. */
#ifndef TS_COMMON_GRAMMAR_LARK_H
#define TS_COMMON_GRAMMAR_LARK_H

#include "common/base/buffer.h"
#include "common/formats/json.h"
#include "common/grammar/source.h"

/* Appends `%json {...}`, which must be the whole body of a rule. The schema is an object or a boolean, and should come
 * from ts_json_parse_exact, which keeps integers whole. Its JSON is written on one line, with ", " and ": " between the
 * parts and no other white space, and with properties in the schema's order. Fails with TS_INVALID for another value,
 * or a constant that llguidance would round. */
ts_status ts_lark_put_schema(ts_buffer *out, const json_t *schema);

/* Appends a quoted literal that matches exactly this text. Fails with TS_INVALID unless that is UTF-8. */
ts_status ts_lark_put_string(ts_buffer *out, const char *text, size_t bytes);

/* Appends the whole grammar that a source of any kind stands for. Its gate is no part of that. */
ts_status ts_lark_put_source(ts_buffer *out, const ts_grammar_source *source);

#endif
