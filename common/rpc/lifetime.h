/* A released path of this header, for code outside the tree. */
#ifndef TS_COMMON_RPC_LIFETIME_H
#define TS_COMMON_RPC_LIFETIME_H

#include "common/base/lifetime.h"

#endif
