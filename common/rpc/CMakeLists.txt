find_package(Threads REQUIRED)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)
pkg_check_modules(TLS REQUIRED IMPORTED_TARGET GLOBAL libssl libcrypto)

# pkg_check_modules would walk Abseil's files a dozen times over, for 15 s, to list what a shared gRPC already links.
pkg_get_variable(grpc_prefix grpc prefix)
find_path(GRPC_INCLUDE_DIR grpc/grpc.h HINTS ${grpc_prefix}/include REQUIRED)
find_library(GRPC_LIBRARY grpc HINTS ${grpc_prefix}/lib REQUIRED)
find_library(GPR_LIBRARY gpr HINTS ${grpc_prefix}/lib REQUIRED)
add_library(ts_grpc INTERFACE)
target_include_directories(ts_grpc SYSTEM INTERFACE ${GRPC_INCLUDE_DIR})
target_link_libraries(ts_grpc INTERFACE ${GRPC_LIBRARY} ${GPR_LIBRARY})

add_library(ts_net STATIC net/access.c net/address.c net/http_listener.c net/metrics_port.c)
target_link_libraries(ts_net PUBLIC ts_base PRIVATE ts_formats ts_metrics PkgConfig::MICROHTTPD PkgConfig::TLS)

add_library(ts_rpc STATIC
    client.c codes.c generate_client.c generate_codec.c health.c health_client.c loop.c outcome.c own_calls.c packet.c
    reflection.c request_check.c sampling_codec.c schema.c server.c server_options.c serving_options.c stand_in.c
    stream.c text.c verify_codec.c waker.c)
target_link_libraries(ts_rpc PUBLIC ts_formats ts_net PRIVATE ts_proto ts_text ts_grpc Threads::Threads)
