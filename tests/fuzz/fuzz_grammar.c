/* The input is a Grammar message as it comes off the wire. Whatever its text holds, the Lark that is written for it has
 * no rule but those of its kind, and the message says the same when it is sent on. llguidance itself is not run. */
#include "common/grammar/lark.h"
#include "common/rpc/messages/grammar_codec.h"
#include "common/text/utf8.h"
#include "tests/fuzz/fuzz.h"

#include <grpc/support/alloc.h>
#include <string.h>

static size_t count_of(const ts_buffer *text, char byte) {
    size_t count = 0;
    for (size_t i = 0; i < text->bytes; i++) {
        count += ((const char *)text->data)[i] == byte;
    }
    return count;
}

static void check_lark(const ts_grammar_source *source, const ts_buffer *lark) {
    REQUIRE(ts_utf8_valid_bytes(lark->data, lark->bytes) == lark->bytes && count_of(lark, '\0') == 0);
    if (source->kind != TS_GRAMMAR_LARK) {
        REQUIRE(count_of(lark, '\n') == (source->kind == TS_GRAMMAR_CHOICES) && count_of(lark, '\r') == 0);
    }
    if (source->kind == TS_GRAMMAR_REGEX) {
        REQUIRE(count_of(lark, '/') == (source->bytes > 0 ? 2 : 0));
    }
}

static void check_sent_on(ts_packet *packet, const ts_grammar_source *source) {
    Treespec__V1__Grammar *wire = ts_grammar_to_wire(source);
    ts_grammar_source again = ts_grammar_read(packet, wire);
    REQUIRE(again.kind == source->kind && again.bytes == source->bytes);
    REQUIRE(source->bytes == 0 || memcmp(again.text, source->text, source->bytes) == 0);
    REQUIRE(again.gate.is_used == source->gate.is_used && again.gate.close_token == source->gate.close_token);
    gpr_free(wire);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    grpc_slice slice = grpc_slice_from_copied_buffer((const char *)data, size);
    ts_packet *packet = ts_packet_create(grpc_raw_byte_buffer_create(&slice, 1));
    grpc_slice_unref(slice);
    void *message;
    if (ts_packet_unpack(packet, &treespec__v1__grammar__descriptor, &message) == TS_OK) {
        ts_grammar_source source = ts_grammar_read(packet, message);
        ts_buffer lark = {0};
        ts_status status = ts_lark_put_source(&lark, &source);
        REQUIRE(status == TS_OK || status == TS_INVALID);
        if (status == TS_OK) {
            fuzz_accepted++;
            check_lark(&source, &lark);
            check_sent_on(packet, &source);
        }
        ts_buffer_free(&lark);
    }
    ts_packet_destroy(packet);
    return 0;
}
