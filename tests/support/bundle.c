/* Maps bundles and looks up their cases' fields. */
#include "tests/support/bundle.h"

#include "tests/support/values.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static struct {
    void *bytes;
    size_t size;
} mapped;

const char *bundle_path(const char *name) {
    const char *folder = getenv("TREESPEC_BUNDLE_DIR");
    EXPECT(folder && folder[0], "TREESPEC_BUNDLE_DIR must name the folder that `python -m refs.generate` wrote");
    return format_text("%s/%s", folder, name);
}

const char *shared_path(const char *name) {
    const char *folder = getenv("TREESPEC_SHARED_DIR");
    return folder && folder[0] ? format_text("%s/%s", folder, name) : "";
}

void skip_unless_shared(const char *name) {
    bool present = access(shared_path(name), R_OK) == 0;
    end_case();
    if (!present) {
        print_message("TREESPEC_SHARED_DIR has no %s\n", name);
        exit(EXIT_SKIPPED);
    }
}

bundle open_bundle(const char *name) {
    if (mapped.bytes) {
        munmap(mapped.bytes, mapped.size);
        mapped.bytes = NULL;
    }
    const char *path = bundle_path(name);
    int descriptor = open(path, O_RDONLY);
    EXPECT(descriptor >= 0, "%s: %m", path);
    mapped.size = (size_t)lseek(descriptor, 0, SEEK_END);
    void *bytes = mmap(NULL, mapped.size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    EXPECT(bytes != MAP_FAILED, "%s: %m", path);
    mapped.bytes = bytes;

    bundle opened = {.prefix = ""};
    const char *reason = ts_kdtr_open(mapped.bytes, mapped.size, &opened.file);
    EXPECT(!reason, "%s: %s", path, reason);
    return opened;
}

bool next_case(bundle *cases) {
    end_case();
    for (ts_kdtr_array array; ts_kdtr_next(&cases->file, &array);) {
        int last = (int)strlen(array.name) - 1;
        if (array.name[last] == '/') {
            cases->prefix = array.name;
            name_case("%.*s", last, array.name);
            return true;
        }
    }
    EXPECT(cases->prefix[0], "the bundle has no cases");
    return false;
}

static bool find_field(const bundle *source, const char *name, ts_kdtr_array *out) {
    return ts_kdtr_find(&source->file, format_text("%s%s", source->prefix, name), out);
}

bool has_field(const bundle *source, const char *name) {
    ts_kdtr_array array;
    return find_field(source, name, &array);
}

ts_kdtr_array field(const bundle *source, const char *name) {
    ts_kdtr_array array;
    EXPECT(find_field(source, name, &array), "the bundle has no %s", name);
    return array;
}

static const void *typed_field(const bundle *source, const char *name, ts_kdtr_dtype dtype) {
    ts_kdtr_array array = field(source, name);
    EXPECT(array.dtype == dtype, "%s has type %d, not %d", name, array.dtype, dtype);
    return array.data;
}

const int32_t *int_field(const bundle *source, const char *name) {
    return typed_field(source, name, TS_KDTR_I32);
}

const double *double_field(const bundle *source, const char *name) {
    return typed_field(source, name, TS_KDTR_F64);
}

const float *float_field(const bundle *source, const char *name) {
    ts_kdtr_array array = field(source, name);
    return array.dtype == TS_KDTR_BF16 ? to_floats(array.data, TS_BF16, array.count)
                                       : typed_field(source, name, TS_KDTR_F32);
}
