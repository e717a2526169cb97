/* The public protos as protoc describes them, comments included: a serialised FileDescriptorSet. */
#ifndef TS_PROTO_DESCRIPTORS_H
#define TS_PROTO_DESCRIPTORS_H

#include <stddef.h>

extern const unsigned char TS_DESCRIPTOR_SET[];
extern const size_t TS_DESCRIPTOR_SET_BYTES;

#endif
