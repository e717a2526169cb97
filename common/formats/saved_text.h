/* Undoes what editors and shells do to a text when they save it. */
#ifndef TS_COMMON_FORMATS_SAVED_TEXT_H
#define TS_COMMON_FORMATS_SAVED_TEXT_H

#include "common/base/buffer.h"

/* Leaves UTF-8 with no byte-order mark, and LF for each CRLF. A text that is marked as UTF-16 is converted, and fails,
 * naming `origin`, if it is not that. The buffer's data is not NULL. */
ts_status ts_saved_text_clean(ts_buffer *text, const char *origin);

/* Narrows the text to leave out a byte-order mark, and the white space at either end. */
void ts_saved_text_trim(const char **text, size_t *bytes);

#endif
