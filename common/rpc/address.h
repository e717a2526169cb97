/* A released path of this header, for code outside the tree. */
#ifndef TS_COMMON_RPC_ADDRESS_H
#define TS_COMMON_RPC_ADDRESS_H

#include "common/rpc/net/address.h"

#endif
