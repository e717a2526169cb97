find_package(Threads REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)
pkg_check_modules(TLS REQUIRED IMPORTED_TARGET GLOBAL libssl libcrypto)

add_library(ts_rpc STATIC
    access.c address.c client.c codes.c generate_client.c generate_codec.c health.c health_client.c http_listener.c
    lifetime.c loop.c metrics_port.c outcome.c own_calls.c packet.c reflection.c request_check.c sampling_codec.c
    schema.c server.c server_options.c serving_options.c stand_in.c stream.c text.c verify_codec.c waker.c)
target_link_libraries(ts_rpc PUBLIC ts_base ts_formats
    PRIVATE ts_metrics ts_proto ts_text PkgConfig::GRPC PkgConfig::MICROHTTPD PkgConfig::TLS Threads::Threads)
