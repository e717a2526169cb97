/* Moves a checkpoint's tensors to a device, checking each against the shape that the config gives it.
 *
 * The first failure is kept, and names the file and the tensor. After it every call does nothing and returns NULL or
 * an empty weight, so a model loads in straight lines and checks once, with ts_loader_finish.
 *
 * On a counting device the same calls make a plan: they check and size everything, and read nothing. On a real
 * device, a checkpoint from ts_checkpoint_open_config gives random weights, which the device makes itself. */
#ifndef TS_COMMON_MODEL_LOADER_H
#define TS_COMMON_MODEL_LOADER_H

#include "common/formats/checkpoint.h"
#include "common/model/reading.h"
#include "common/model/rope.h"
#include "common/model/split.h"
#include "kernels/ops.h"

enum {
    TS_MAX_TENSOR_NAME = 160
};

typedef struct ts_loader {
    ts_checkpoint *checkpoint;
    ts_device *device;
    ts_arena *arena; /* owns all that is loaded */
    ts_dtype activations;
    ts_reading *reading; /* or NULL */
    bool planning;       /* no value is read from the checkpoint: this is a plan, or the weights are random */
    /* What a checkpoint that is only a config is taken to hold: tensors of the config's dtype and the expected shapes,
     * with routed experts in INT4 if it names a quantisation. */
    ts_dtype assumed_dtype;
    bool assumes_packed_experts;
    char scope[TS_MAX_TENSOR_NAME]; /* what every name starts with */
    ts_status status;
    bool random;
    uint64_t next_seed;
    /* The caller may set 8 or 4, to quantise the floating-point matrices whose inputs make whole groups. */
    int weight_bits;
} ts_loader;

ts_loader ts_loader_create(ts_checkpoint *checkpoint, ts_device *device, ts_arena *arena, ts_dtype activations,
                           ts_reading *reading);

/* A linear layer's weight, or a block of it, still in the checkpoint. */
typedef struct ts_weight {
    ts_matrix_rows rows;
    int columns;
    bool int4;
    bool copied; /* its values are not those in the file */
    const char *file;
    char name[2 * TS_MAX_TENSOR_NAME];
    float deviation; /* of its values, if they are random */
} ts_weight;

void ts_loader_scope(ts_loader *loader, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Waits for the device, and reports the loader's failure or else the device's. */
ts_status ts_loader_finish(ts_loader *loader);

/* Finds `module`.weight, or `module`.weight_packed with its scales. */
ts_weight ts_find_weight(ts_loader *loader, const char *module, int rows, int columns);
/* Fails the load if the weight is packed: for uses that need its values one by one. */
bool ts_require_unpacked(ts_loader *loader, const ts_weight *weight);
ts_weight ts_weight_rows(ts_weight weight, ts_range rows);
ts_weight ts_weight_columns(ts_loader *loader, ts_weight weight, ts_range columns);

/* A stack of that size, with the types of `like` and of the loader. It is empty unless the weights are random. */
ts_matrix *ts_matrix_for(ts_loader *loader, ts_matrix_shape size, const ts_weight *like);
/* Fills one member with the parts, one under another. */
void ts_load_member(ts_loader *loader, ts_matrix *stack, int member, const ts_weight *parts, int part_count);
/* One matrix, of the parts one under another. */
ts_matrix *ts_load_matrix(ts_loader *loader, const ts_weight *parts, int part_count);
/* The whole of one module's weight. */
ts_matrix *ts_load_linear(ts_loader *loader, const char *module, int rows, int columns);

/* The rows of an unpacked weight, as they are stored, for looking up. */
ts_view ts_load_table(ts_loader *loader, const ts_weight *weight);

/* A tensor of `width` values, as floats in device memory. */
const float *ts_load_vector(ts_loader *loader, const char *name, int width);

/* Fails the load if the scope holds a layer of this number, which a config with too few layers would leave out. */
void ts_require_no_layer(ts_loader *loader, int layer);

/* The frequencies, in device memory. */
ts_rope ts_load_rope(ts_loader *loader, const ts_rope_config *config);

#endif
