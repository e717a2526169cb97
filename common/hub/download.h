/* Downloads files into the cache, several at a time and each under a lock. A transfer is resumed and retried, and its
 * result is checked. */
#ifndef TS_COMMON_HUB_DOWNLOAD_H
#define TS_COMMON_HUB_DOWNLOAD_H

#include "common/hub/cache.h"

/* The bytes of these files that are still to come. */
size_t ts_hub_lacking_bytes(const ts_hub_cache *cache, const ts_hub_file *files, size_t count);

/* The first failure ends every transfer. What has arrived stays for the next try, unless it was wrong. `label` is for
 * the log. The threads that this starts have ended when it returns. */
ts_status ts_hub_download(ts_hub_client *client, const ts_hub_cache *cache, const char *label, const ts_hub_file *files,
                          size_t count);

#endif
