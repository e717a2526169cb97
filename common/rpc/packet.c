#include "common/rpc/internal.h"

#include <grpc/byte_buffer_reader.h>
#include <grpc/support/alloc.h>
#include <zlib.h>

enum {
    /* Two bytes on the wire can unpack to a hundred. A message may take twice its size, and this much more. */
    UNPACK_ALLOWANCE_BYTES = 64 << 20,
    INFLATED_PIECE_BYTES = 64 << 10,
    ZLIB_OR_GZIP = MAX_WBITS + 32,
};

typedef struct block {
    struct block *next;
    max_align_t data[];
} block;

struct ts_packet {
    grpc_byte_buffer *buffer; /* NULL once unpacked */
    block *blocks;
    size_t allowance;    /* bytes that unpacking may still take */
    size_t passed_limit; /* on its inflated size, or 0 */
    bool is_damaged;     /* It could not be inflated. */
};

ts_packet *ts_packet_create(grpc_byte_buffer *buffer) {
    ts_packet *packet = gpr_zalloc(sizeof *packet);
    packet->buffer = buffer;
    return packet;
}

void ts_packet_destroy(ts_packet *packet) {
    if (packet == NULL) {
        return;
    }
    while (packet->blocks != NULL) {
        block *first = packet->blocks;
        packet->blocks = first->next;
        gpr_free(first);
    }
    grpc_byte_buffer_destroy(packet->buffer);
    gpr_free(packet);
}

size_t ts_packet_bytes(const ts_packet *packet) {
    return grpc_byte_buffer_length(packet->buffer);
}

void *ts_packet_alloc(ts_packet *packet, size_t bytes) {
    block *added = gpr_malloc(sizeof *added + bytes);
    added->next = packet->blocks;
    packet->blocks = added;
    return added->data;
}

static void *alloc_within_allowance(void *context, size_t bytes) {
    ts_packet *packet = context;
    if (bytes + sizeof(block) > packet->allowance) {
        return NULL;
    }
    packet->allowance -= bytes + sizeof(block);
    return ts_packet_alloc(packet, bytes);
}

static void free_with_packet(void *context, void *memory) {
    (void)context;
    (void)memory;
}

/* The message in one piece, copied only if it arrived in several. */
static grpc_slice flatten(grpc_byte_buffer_reader *reader) {
    const grpc_slice_buffer *slices = &reader->buffer_out->data.raw.slice_buffer;
    if (slices->count == 1) {
        return grpc_slice_ref(slices->slices[0]);
    }
    return grpc_byte_buffer_reader_readall(reader);
}

/* Returns whether it reached the end of the compressed data. It stops once it has more than `max_bytes`. */
static bool inflate_slices(const grpc_slice_buffer *in, size_t max_bytes, grpc_slice_buffer *out) {
    z_stream state = {0};
    int code = inflateInit2(&state, ZLIB_OR_GZIP);
    for (size_t next = 0; code == Z_OK && out->length <= max_bytes;) {
        while (state.avail_in == 0 && next < in->count) {
            state.next_in = GRPC_SLICE_START_PTR(in->slices[next]);
            state.avail_in = (uInt)GRPC_SLICE_LENGTH(in->slices[next]);
            next++;
        }
        char piece[INFLATED_PIECE_BYTES];
        state.next_out = (Bytef *)piece;
        state.avail_out = sizeof piece;
        code = inflate(&state, Z_NO_FLUSH);
        grpc_slice_buffer_add(out, grpc_slice_from_copied_buffer(piece, sizeof piece - state.avail_out));
    }
    inflateEnd(&state);
    return code == Z_STREAM_END;
}

void ts_packet_inflate(ts_packet *packet, size_t max_bytes) {
    grpc_byte_buffer *compressed = packet->buffer;
    if (compressed->data.raw.compression == GRPC_COMPRESS_NONE) {
        return;
    }
    packet->buffer = grpc_raw_byte_buffer_create(NULL, 0);
    grpc_slice_buffer *slices = &packet->buffer->data.raw.slice_buffer;
    bool is_whole = inflate_slices(&compressed->data.raw.slice_buffer, max_bytes, slices);
    packet->passed_limit = slices->length > max_bytes ? max_bytes : 0;
    packet->is_damaged = !is_whole;
    if (packet->is_damaged || packet->passed_limit > 0) {
        grpc_slice_buffer_reset_and_unref(slices);
    }
    grpc_byte_buffer_destroy(compressed);
}

ts_status ts_packet_unpack(ts_packet *packet, const ProtobufCMessageDescriptor *type, void **out) {
    *out = NULL;
    if (packet->passed_limit > 0) {
        return TS_FAIL(TS_EXHAUSTED, "the message inflates to more than the limit of %zu bytes", packet->passed_limit);
    }
    grpc_byte_buffer_reader reader;
    if (!packet->is_damaged && grpc_byte_buffer_reader_init(&reader, packet->buffer)) {
        size_t bytes = grpc_byte_buffer_length(reader.buffer_out);
        grpc_slice flat = flatten(&reader);
        grpc_byte_buffer_reader_destroy(&reader);
        packet->allowance = 2 * bytes + UNPACK_ALLOWANCE_BYTES;
        /* This copies each field of bytes into a block of its own, which aligns packed tensors. */
        ProtobufCAllocator allocator = {alloc_within_allowance, free_with_packet, packet};
        *out = protobuf_c_message_unpack(type, &allocator, bytes, GRPC_SLICE_START_PTR(flat));
        grpc_slice_unref(flat);
    }
    grpc_byte_buffer_destroy(packet->buffer);
    packet->buffer = NULL;
    return *out != NULL ? TS_OK : TS_FAIL(TS_INVALID, "the message cannot be parsed as a %s", type->short_name);
}
