#include "common/rpc/schema.h"

#include "common/rpc/internal.h"
#include "proto/descriptors.h"

#include <grpc/support/alloc.h>
#include <outline.pb-c.h>
#include <stdlib.h>

struct ts_schema {
    Outline__FileSet *set;
    Outline__File *outlines[TS_MAX_SCHEMA_FILES];
};

ts_schema *ts_schema_create(void) {
    ts_schema *schema = gpr_zalloc(sizeof *schema);
    schema->set = outline__file_set__unpack(NULL, TS_DESCRIPTOR_SET_BYTES, TS_DESCRIPTOR_SET);
    if (schema->set == NULL || schema->set->n_files > TS_MAX_SCHEMA_FILES) {
        abort(); /* the build made the set */
    }
    for (size_t i = 0; i < schema->set->n_files; i++) {
        schema->outlines[i] = outline__file__unpack(NULL, schema->set->files[i].len, schema->set->files[i].data);
        if (schema->outlines[i] == NULL) {
            abort();
        }
    }
    return schema;
}

void ts_schema_destroy(ts_schema *schema) {
    if (schema == NULL) {
        return;
    }
    for (size_t i = 0; i < schema->set->n_files; i++) {
        outline__file__free_unpacked(schema->outlines[i], NULL);
    }
    outline__file_set__free_unpacked(schema->set, NULL);
    gpr_free(schema);
}

int ts_schema_find_file(const ts_schema *schema, ProtobufCBinaryData name) {
    for (size_t i = 0; i < schema->set->n_files; i++) {
        if (ts_wire_equal(schema->outlines[i]->name, name)) {
            return (int)i;
        }
    }
    return TS_NO_FILE;
}

/* Whether `symbol` is "SCOPE.REST". */
static bool enter(ProtobufCBinaryData scope, ProtobufCBinaryData symbol, ProtobufCBinaryData *rest) {
    if (symbol.len <= scope.len || symbol.data[scope.len] != '.' || memcmp(symbol.data, scope.data, scope.len) != 0) {
        return false;
    }
    *rest = ts_wire_bytes(symbol.data + scope.len + 1, symbol.len - scope.len - 1);
    return true;
}

static bool members_declare(Outline__Member *const *members, size_t count, ProtobufCBinaryData symbol) {
    for (size_t i = 0; i < count; i++) {
        if (ts_wire_equal(members[i]->name, symbol)) {
            return true;
        }
    }
    return false;
}

static bool services_declare(Outline__Group *const *services, size_t count, ProtobufCBinaryData symbol) {
    for (size_t i = 0; i < count; i++) {
        const Outline__Group *service = services[i];
        ProtobufCBinaryData rest;
        if (ts_wire_equal(service->name, symbol) ||
            (enter(service->name, symbol, &rest) && members_declare(service->members, service->n_members, rest))) {
            return true;
        }
    }
    return false;
}

/* An enum's values lie beside it, not inside it. */
static bool enums_declare(Outline__Group *const *enums, size_t count, ProtobufCBinaryData symbol) {
    for (size_t i = 0; i < count; i++) {
        if (ts_wire_equal(enums[i]->name, symbol) || members_declare(enums[i]->members, enums[i]->n_members, symbol)) {
            return true;
        }
    }
    return false;
}

static bool types_declare(Outline__Type *const *types, size_t count, ProtobufCBinaryData symbol) {
    for (size_t i = 0; i < count; i++) {
        const Outline__Type *type = types[i];
        ProtobufCBinaryData rest;
        if (ts_wire_equal(type->name, symbol)) {
            return true;
        }
        if (enter(type->name, symbol, &rest)) {
            return members_declare(type->fields, type->n_fields, rest) ||
                   members_declare(type->oneofs, type->n_oneofs, rest) ||
                   enums_declare(type->enums, type->n_enums, rest) || types_declare(type->types, type->n_types, rest);
        }
    }
    return false;
}

int ts_schema_find_symbol(const ts_schema *schema, ProtobufCBinaryData symbol) {
    for (size_t i = 0; i < schema->set->n_files; i++) {
        const Outline__File *file = schema->outlines[i];
        ProtobufCBinaryData rest;
        if (enter(file->package, symbol, &rest) &&
            (services_declare(file->services, file->n_services, rest) ||
             types_declare(file->types, file->n_types, rest) || enums_declare(file->enums, file->n_enums, rest))) {
            return (int)i;
        }
    }
    return TS_NO_FILE;
}

/* Returns the new count. */
static size_t add_with_imports(const ts_schema *schema, int file, ProtobufCBinaryData *out, size_t count) {
    ProtobufCBinaryData descriptor = schema->set->files[file];
    for (size_t i = 0; i < count; i++) {
        if (out[i].data == descriptor.data) {
            return count;
        }
    }
    out[count++] = descriptor;
    const Outline__File *outline = schema->outlines[file];
    for (size_t i = 0; i < outline->n_imports; i++) {
        count = add_with_imports(schema, ts_schema_find_file(schema, outline->imports[i]), out, count);
    }
    return count;
}

size_t ts_schema_describe(const ts_schema *schema, int file, ProtobufCBinaryData out[TS_MAX_SCHEMA_FILES]) {
    return add_with_imports(schema, file, out, 0);
}
