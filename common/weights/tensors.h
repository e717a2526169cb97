/* Finds tensors by name, and checks their shapes and types against the config. Private to the loader. */
#ifndef TS_COMMON_WEIGHTS_TENSORS_H
#define TS_COMMON_WEIGHTS_TENSORS_H

#include "common/weights/loader.h"

/* A tensor's name is the stem and then the suffix. */
ts_status ts_find_tensor(ts_loader *loader, const char *stem, const char *suffix, ts_tensor_form form, ts_tensor *out);
bool ts_has_tensor(const ts_loader *loader, const char *stem, const char *suffix);

#endif
