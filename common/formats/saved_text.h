/* The one reader of text files. A file is UTF-8, or whatever its byte-order mark says: UTF-8 or UTF-16. */
#ifndef TS_COMMON_FORMATS_SAVED_TEXT_H
#define TS_COMMON_FORMATS_SAVED_TEXT_H

#include "common/base/buffer.h"

#include <stdint.h>

/* Fills an empty buffer with the file's text in UTF-8, without the mark. Fails as ts_file_map does, and on a file of
 * more than `max_bytes` or on broken UTF-16; the buffer is then empty. */
ts_status ts_saved_text_read(const char *path, size_t max_bytes, ts_buffer *out);

/* Decodes in the same way a text that was read from a stream, and turns each CRLF into LF. `origin` names it in errors.
 * The buffer's data is not NULL. */
ts_status ts_saved_text_clean(ts_buffer *text, const char *origin);

/* Narrows the text to leave out a byte-order mark, and the white space at either end. */
void ts_saved_text_trim(const char **text, size_t *bytes);

#endif
