pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc)

add_library(ts_rpc STATIC
    address.c client.c codes.c generate_client.c generate_codec.c health.c lifetime.c loop.c packet.c
    request_check.c server.c stream.c text.c verify_codec.c)
target_link_libraries(ts_rpc PUBLIC ts_base ts_formats PRIVATE ts_proto ts_text PkgConfig::GRPC)
