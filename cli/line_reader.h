/* Reads what a person says, a line at a time: on libedit at a terminal, and otherwise plainly from standard input.
 * There may be only one reader, on the main thread. */
#ifndef TS_CLI_LINE_READER_H
#define TS_CLI_LINE_READER_H

#include "common/base/buffer.h"

#include <stdbool.h>

typedef struct ts_line_reader ts_line_reader;

/* While it waits for input, it calls `watch` about ten times a second, and fails if that does. */
ts_status ts_line_reader_create(ts_status (*watch)(void *watched), void *watched, ts_line_reader **out);
void ts_line_reader_destroy(ts_line_reader *reader); /* NULL is allowed */

/* Whether a person is typing, and not a file or a pipe. */
bool ts_line_reader_is_typed(const ts_line_reader *reader);

/* Replaces `line` with the next one, without its ending. At a terminal, a paste or Alt-Enter puts line breaks inside
 * it. Fails with TS_CANCELLED once ts_process_signal is set, and drops what was typed. */
ts_status ts_line_reader_next(ts_line_reader *reader, ts_buffer *line, bool *has_ended);

#endif
