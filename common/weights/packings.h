/* The tensors of a quantised module, in each published packing. Private to the loader. */
#ifndef TS_COMMON_WEIGHTS_PACKINGS_H
#define TS_COMMON_WEIGHTS_PACKINGS_H

#include "common/weights/loader.h"

/* By the module's tensors, or by the config if there are none to look at. */
bool ts_is_packed(const ts_loader *loader, const char *module);

/* Fills in a weight that has its name and its columns. */
ts_status ts_find_packed(ts_loader *loader, ts_weight *weight, int rows);

#endif
