/* The time that a device keeps its thread waiting: in syncs on a GPU, and in replayed work on a device that works as it
 * is called. Staging and launching are the host's own time. */
#ifndef TS_KERNELS_PROFILE_STOPWATCH_H
#define TS_KERNELS_PROFILE_STOPWATCH_H

#include "kernels/device.h"

/* Makes the device keep that time from now on. The device owns *seconds, which only grows. */
ts_status ts_stopwatch_start(ts_device *device, const double **seconds);

#endif
