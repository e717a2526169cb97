#include "common/rpc/internal.h"

#include <grpc/byte_buffer_reader.h>
#include <grpc/support/alloc.h>

enum {
    /* Two bytes on the wire can unpack to a hundred. A message may take twice its size, and this much more. */
    UNPACK_ALLOWANCE_BYTES = 64 << 20,
};

typedef struct block {
    struct block *next;
    max_align_t data[];
} block;

struct ts_packet {
    grpc_byte_buffer *buffer; /* NULL once unpacked */
    block *blocks;
    size_t allowance; /* bytes that unpacking may still take */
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

ts_status ts_packet_unpack(ts_packet *packet, const ProtobufCMessageDescriptor *type, void **out) {
    *out = NULL;
    grpc_byte_buffer_reader reader;
    if (grpc_byte_buffer_reader_init(&reader, packet->buffer)) {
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
