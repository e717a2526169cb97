pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)

add_library(ts_formats STATIC checkpoint.c file.c json.c json_text.c safetensors.c safetensors_header.c saved_text.c)
target_link_libraries(ts_formats PUBLIC ts_base PkgConfig::JANSSON)
