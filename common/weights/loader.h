/* Moves a checkpoint's tensors to a device, checking each against the shape that the config gives it.
 *
 * The first failure is kept, and names the file and the tensor. After it every call does nothing and returns NULL or
 * an empty weight, so a model loads in straight lines and checks once, with ts_loader_finish.
 *
 * On a counting device the same calls make a plan: they check and size everything, and read nothing. On a real
 * device, a checkpoint from ts_checkpoint_open_config gives random weights, which the device makes itself. */
#ifndef TS_COMMON_WEIGHTS_LOADER_H
#define TS_COMMON_WEIGHTS_LOADER_H

#include "common/formats/checkpoint.h"
#include "common/weights/digest.h"
#include "common/weights/quant_config.h"
#include "common/weights/read_ahead.h"
#include "kernels/ops.h"

typedef struct ts_loader {
    ts_checkpoint *checkpoint;
    ts_device *device;
    ts_arena *arena; /* owns all that is loaded */
    ts_dtype activations;
    ts_read_ahead *reading; /* or NULL */
    bool planning;          /* no value is read from the checkpoint: this is a plan, or the weights are random */
    ts_quant_config packing;
    /* A checkpoint that is only a config is taken to hold tensors of this type and the expected shapes, quantised where
     * `packing` covers them. */
    ts_dtype assumed_dtype;
    char scope[TS_MAX_TENSOR_NAME]; /* what every name starts with */
    ts_status status;
    bool random;
    uint64_t next_seed;
    /* The caller may set 8 or 4, to quantise the floating-point matrices whose inputs make whole groups. */
    int weight_bits;
    ts_weights_digest *digest; /* The caller may set one, which is told of each tensor that is found. */
} ts_loader;

ts_loader ts_loader_create(ts_checkpoint *checkpoint, ts_device *device, ts_arena *arena, ts_dtype activations,
                           ts_read_ahead *reading);

/* Whether the checkpoint is only a config, so that there is no tensor to check or read. */
static inline bool ts_loader_assumes(const ts_loader *loader) {
    return loader->planning && ts_checkpoint_is_config_only(loader->checkpoint);
}

void ts_loader_scope(ts_loader *loader, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Waits for the device, and reports the loader's failure or else the device's. */
ts_status ts_loader_finish(ts_loader *loader);

/* Finds `module`.weight, or whichever tensors hold it if it is quantised. */
ts_weight ts_find_weight(ts_loader *loader, const char *module, int rows, int columns);
/* The same, for a caller that loads `module`.bias itself. ts_find_weight refuses a module that has one. */
ts_weight ts_find_biased_weight(ts_loader *loader, const char *module, int rows, int columns);
/* Finds one member of a floating-point tensor [count, rows, columns], by the tensor's own name. */
ts_weight ts_find_stacked_weight(ts_loader *loader, const char *name, int member, int count, int rows, int columns);

typedef struct ts_tensor_form {
    ts_dtype dtype; /* TS_F32 stands for any of the three floating-point types */
    int rank;
    int64_t shape[3];
} ts_tensor_form;

/* Finds a floating-point matrix by the tensor's own name. */
ts_weight ts_find_table(ts_loader *loader, const char *name, int rows, int columns);
bool ts_loader_has(const ts_loader *loader, const char *name); /* within the scope, as all names are */
/* Fails the load if the weight is quantised: for a table to look up. */
bool ts_require_unpacked(ts_loader *loader, const ts_weight *weight);
ts_weight ts_weight_columns(ts_loader *loader, ts_weight weight, ts_range columns);

/* A stack of that size, with the types of `like` and of the loader. It is empty unless the weights are random. */
ts_matrix *ts_matrix_for(ts_loader *loader, ts_matrix_shape size, const ts_weight *like);
/* Fills one member with the parts, one under another. They expand if the stack holds the activations' type. */
void ts_load_member(ts_loader *loader, ts_matrix *stack, int member, const ts_weight *parts, int part_count);
/* One matrix, of the parts one under another. */
ts_matrix *ts_load_matrix(ts_loader *loader, const ts_weight *parts, int part_count);
/* The whole of one module's weight. */
ts_matrix *ts_load_linear(ts_loader *loader, const char *module, int rows, int columns);

/* The rows of an unpacked weight, as they are stored, for looking up. */
ts_view ts_load_table(ts_loader *loader, const ts_weight *weight);

/* A tensor of `width` values, as floats in device memory. */
const float *ts_load_vector(ts_loader *loader, const char *name, int width);
/* The same for a norm's weight, which some models store less 1. */
const float *ts_load_norm(ts_loader *loader, const char *name, int width, bool is_less_one);
/* The same for a small tensor of any shape. */
const float *ts_load_floats(ts_loader *loader, const char *name, ts_tensor_form form);

/* Fails the load if the scope holds a layer of this number, which a config with too few layers would leave out. */
void ts_require_no_layer(ts_loader *loader, int layer);

/* Copies host floats to the device. While planning, `values` may be NULL. */
const float *ts_upload_floats(ts_loader *loader, const float *values, int count);

#endif
