#include "common/rpc/reflection.h"

#include "common/rpc/codes.h"
#include "common/rpc/health.h"
#include "common/rpc/text.h"

#include <treespec/v1/reflection.pb-c.h>

typedef Grpc__Reflection__V1__ServerReflectionRequest wire_request;
typedef Grpc__Reflection__V1__ServerReflectionResponse wire_response;

#define ASKS(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define GIVES(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name

enum {
    MAX_NAME_BYTES = 256, /* of a name that an error quotes */
};

static void send_services(const ts_reflection *self, ts_stream *stream, wire_response response) {
    const char *names[] = {TS_HEALTH_SERVICE, TS_REFLECTION_SERVICE, TS_ALPHA_REFLECTION_SERVICE, self->service};
    Grpc__Reflection__V1__ServiceResponse services[sizeof names / sizeof *names];
    Grpc__Reflection__V1__ServiceResponse *pointers[sizeof names / sizeof *names];
    Grpc__Reflection__V1__ListServiceResponse list = GRPC__REFLECTION__V1__LIST_SERVICE_RESPONSE__INIT;
    list.service = pointers;
    list.n_service = sizeof names / sizeof *names;
    for (size_t i = 0; i < list.n_service; i++) {
        grpc__reflection__v1__service_response__init(&services[i]);
        services[i].name = ts_wire_string(names[i]);
        pointers[i] = &services[i];
    }
    response.message_response_case = GIVES(LIST_SERVICES_RESPONSE);
    response.list_services_response = &list;
    ts_stream_send(stream, &response.base);
}

static ts_status not_found(const char *kind, ProtobufCBinaryData name) {
    char text[MAX_NAME_BYTES];
    return TS_FAIL(TS_NOT_FOUND, "there is no %s \"%s\"", kind,
                   ts_rpc_text_repair((ts_rpc_text){(const char *)name.data, name.len}, text, sizeof text));
}

static void send_files(const ts_reflection *self, ts_stream *stream, wire_response response, int file) {
    ProtobufCBinaryData descriptors[TS_MAX_SCHEMA_FILES];
    Grpc__Reflection__V1__FileDescriptorResponse files = GRPC__REFLECTION__V1__FILE_DESCRIPTOR_RESPONSE__INIT;
    files.n_file_descriptor_proto = ts_schema_describe(self->schema, file, descriptors);
    files.file_descriptor_proto = descriptors;
    response.message_response_case = GIVES(FILE_DESCRIPTOR_RESPONSE);
    response.file_descriptor_response = &files;
    ts_stream_send(stream, &response.base);
}

/* The protos have none. */
static void send_extensions(ts_stream *stream, wire_response response, ProtobufCBinaryData type) {
    Grpc__Reflection__V1__ExtensionNumberResponse numbers = GRPC__REFLECTION__V1__EXTENSION_NUMBER_RESPONSE__INIT;
    numbers.base_type_name = type;
    response.message_response_case = GIVES(ALL_EXTENSION_NUMBERS_RESPONSE);
    response.all_extension_numbers_response = &numbers;
    ts_stream_send(stream, &response.base);
}

static void send_error(ts_stream *stream, wire_response response, ts_status status) {
    Grpc__Reflection__V1__ErrorResponse error = GRPC__REFLECTION__V1__ERROR_RESPONSE__INIT;
    error.error_code = ts_status_to_grpc(status);
    error.error_message = ts_wire_string(ts_error_message());
    response.message_response_case = GIVES(ERROR_RESPONSE);
    response.error_response = &error;
    ts_stream_send(stream, &response.base);
}

/* It has sent nothing if it fails. */
static ts_status send_answer(const ts_reflection *self, ts_stream *stream, wire_response response) {
    const wire_request *request = response.original_request;
    int file;
    switch (request->message_request_case) {
    case ASKS(LIST_SERVICES):
        send_services(self, stream, response);
        return TS_OK;
    case ASKS(FILE_BY_FILENAME):
        file = ts_schema_find_file(self->schema, request->file_by_filename);
        TS_TRY(file == TS_NO_FILE ? not_found("file", request->file_by_filename) : TS_OK);
        send_files(self, stream, response, file);
        return TS_OK;
    case ASKS(FILE_CONTAINING_SYMBOL):
        file = ts_schema_find_symbol(self->schema, request->file_containing_symbol);
        TS_TRY(file == TS_NO_FILE ? not_found("symbol", request->file_containing_symbol) : TS_OK);
        send_files(self, stream, response, file);
        return TS_OK;
    case ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE):
        file = ts_schema_find_symbol(self->schema, request->all_extension_numbers_of_type);
        TS_TRY(file == TS_NO_FILE ? not_found("type", request->all_extension_numbers_of_type) : TS_OK);
        send_extensions(stream, response, request->all_extension_numbers_of_type);
        return TS_OK;
    case ASKS(FILE_CONTAINING_EXTENSION):
        return not_found("extension of", request->file_containing_extension->containing_type);
    default:
        return TS_FAIL(TS_INVALID, "the request asks for nothing");
    }
}

static ts_status answer(const ts_reflection *self, ts_stream *stream, ts_packet *packet) {
    void *message;
    TS_TRY(ts_packet_unpack(packet, &grpc__reflection__v1__server_reflection_request__descriptor, &message));
    wire_response response = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
    response.original_request = message;
    response.valid_host = response.original_request->host;
    ts_status status = send_answer(self, stream, response);
    if (status != TS_OK) {
        send_error(stream, response, status);
    }
    return TS_OK;
}

static ts_status take_turn(void *context, ts_own_call *call, bool *done) {
    *done = ts_stream_input_ended(call->stream);
    /* A client that does not read its answers gets no more. */
    ts_packet *packet = ts_stream_backlog(call->stream) == 0 ? ts_stream_take(call->stream) : NULL;
    ts_status status = packet != NULL ? answer(context, call->stream, packet) : TS_OK;
    ts_packet_destroy(packet);
    return status;
}

static const ts_own_call_kind STREAMS = {"reflection streams", 64, false, take_turn};

void ts_reflection_init(ts_reflection *reflection, const char *service) {
    *reflection = (ts_reflection){.service = service, .schema = ts_schema_create()};
    ts_own_calls_init(&reflection->streams, &STREAMS, reflection);
}

void ts_reflection_close(ts_reflection *reflection) {
    ts_own_calls_close(&reflection->streams);
    ts_schema_destroy(reflection->schema);
    reflection->schema = NULL;
}
