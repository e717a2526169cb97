/* Unicode's normalisation form C, on utf8proc. */
#ifndef TS_COMMON_TEXT_NFC_H
#define TS_COMMON_TEXT_NFC_H

#include "common/base/buffer.h"

/* Replaces what `out` holds with the normal form of valid UTF-8 text, in O(n log n). */
ts_status ts_nfc(const char *text, size_t bytes, ts_buffer *out);

#endif
