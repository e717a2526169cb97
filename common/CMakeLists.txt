find_package(Threads REQUIRED)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET GLOBAL libcrypto)
pkg_check_modules(TLS REQUIRED IMPORTED_TARGET GLOBAL libssl libcrypto)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash>=0.8)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET GLOBAL zlib)
# 10.40 is the first to know \p{sc=Han} and \p{White_Space}.
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
# From 7.85 on, libcurl has the options used here, and keeps a token from another port or scheme as from another host.
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET GLOBAL libcurl>=7.85)

# pkg_check_modules would walk Abseil's files a dozen times over, for 15 s, to list what a shared gRPC already links.
pkg_get_variable(grpc_prefix grpc prefix)
find_path(GRPC_INCLUDE_DIR grpc/grpc.h HINTS ${grpc_prefix}/include REQUIRED)
find_library(GRPC_LIBRARY grpc HINTS ${grpc_prefix}/lib REQUIRED)
find_library(GPR_LIBRARY gpr HINTS ${grpc_prefix}/lib REQUIRED)
add_library(ts_grpc INTERFACE)
target_include_directories(ts_grpc SYSTEM INTERFACE ${GRPC_INCLUDE_DIR})
target_link_libraries(ts_grpc INTERFACE ${GRPC_LIBRARY} ${GPR_LIBRARY})

treespec_library(ts_base base ts_kernels PRIVATE PkgConfig::JANSSON m)
treespec_library(ts_metrics metrics ts_base Threads::Threads)
treespec_library(ts_formats formats ts_base PkgConfig::JANSSON)
treespec_library(ts_text text ts_formats PRIVATE PkgConfig::CRYPTO PkgConfig::PCRE2 PkgConfig::UTF8PROC
    PkgConfig::XXHASH)
treespec_library(ts_jinja jinja ts_text PRIVATE PkgConfig::UTF8PROC m)
treespec_library(ts_chat chat ts_jinja)
treespec_library(ts_cache cache ts_metrics)
treespec_library(ts_batch batch ts_cache)
treespec_library(ts_weights weights ts_formats PRIVATE PkgConfig::PCRE2 PkgConfig::XXHASH)
treespec_library(ts_decoder decoder ts_batch ts_weights PRIVATE PkgConfig::CRYPTO)
treespec_library(ts_hub hub ts_decoder PRIVATE PkgConfig::CRYPTO PkgConfig::CURL)
treespec_library(ts_net net ts_formats ts_metrics PRIVATE PkgConfig::MICROHTTPD PkgConfig::TLS ${CMAKE_DL_LIBS})
treespec_library(ts_rpc rpc ts_net PRIVATE ts_proto ts_text ts_grpc PkgConfig::ZLIB)
treespec_library(ts_messages rpc/messages ts_rpc PRIVATE ts_proto ts_text ts_grpc)
set_source_files_properties(base/identity.c base/options.c hub/client.c
    PROPERTIES COMPILE_DEFINITIONS TS_VERSION="${PROJECT_VERSION}")
