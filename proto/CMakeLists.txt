pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET GLOBAL libprotobuf-c)
find_program(PROTOC protoc REQUIRED)
find_program(PROTOC_GEN_C protoc-gen-c REQUIRED)

set(protos treespec/v1/common.proto treespec/v1/drafter.proto treespec/v1/health.proto treespec/v1/verifier.proto)
set(reflection_proto treespec/v1/reflection.proto)
set(c_protos ${protos} ${reflection_proto} outline.proto)

# protobuf-c ends a string at its first NUL, but text may hold U+0000. So C is generated from copies in which every
# string is bytes, which is the same on the wire, and the RPC layer checks the UTF-8.
set(copies ${CMAKE_CURRENT_BINARY_DIR}/strings_as_bytes)
foreach(proto ${c_protos})
    file(READ ${proto} text)
    string(REGEX REPLACE "(\n +(repeated )?)string " "\\1bytes " text "${text}")
    file(CONFIGURE OUTPUT ${copies}/${proto} CONTENT "${text}" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${proto})
endforeach()

list(TRANSFORM c_protos REPLACE "\\.proto$" ".pb-c.c" OUTPUT_VARIABLE c_sources)
list(TRANSFORM c_protos REPLACE "\\.proto$" ".pb-c.h" OUTPUT_VARIABLE c_headers)
list(TRANSFORM c_protos PREPEND ${copies}/ OUTPUT_VARIABLE copied_protos)
add_custom_command(OUTPUT ${c_sources} ${c_headers} DEPENDS ${copied_protos}
    COMMAND ${PROTOC} -I${copies} --plugin=protoc-gen-c=${PROTOC_GEN_C} --c_out=${CMAKE_CURRENT_BINARY_DIR} ${c_protos}
    COMMENT "Generating C from the protos" VERBATIM)

# Reflection describes the real protos, and both versions of itself.
set(alpha_dir ${CMAKE_CURRENT_BINARY_DIR}/alpha)
set(alpha_proto treespec/v1/reflection_alpha.proto)
file(READ ${reflection_proto} text)
string(REPLACE "package grpc.reflection.v1;" "package grpc.reflection.v1alpha;" text "${text}")
file(CONFIGURE OUTPUT ${alpha_dir}/${alpha_proto} CONTENT "${text}" @ONLY)
set(descriptors ${CMAKE_CURRENT_BINARY_DIR}/descriptors)
add_custom_command(OUTPUT ${descriptors}.c DEPENDS ${protos} ${reflection_proto} embed.cmake
    COMMAND ${PROTOC} -I. -I${alpha_dir} --include_imports --include_source_info --descriptor_set_out=${descriptors}.pb
            ${protos} ${reflection_proto} ${alpha_proto}
    COMMAND ${CMAKE_COMMAND} -DINPUT=${descriptors}.pb -DOUTPUT=${descriptors}.c -P embed.cmake
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMENT "Embedding the protos' descriptors" VERBATIM)

add_library(ts_proto STATIC ${c_sources} ${descriptors}.c)
target_include_directories(ts_proto PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(ts_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ts_proto PUBLIC PkgConfig::PROTOBUF_C)

if(TREESPEC_TESTS)
    find_program(GRPC_PYTHON_PLUGIN grpc_python_plugin REQUIRED)
    set(python_dir ${PROJECT_BINARY_DIR}/python)
    file(MAKE_DIRECTORY ${python_dir})
    list(TRANSFORM protos REPLACE "(.*)\\.proto$" "${python_dir}/\\1_pb2.py" OUTPUT_VARIABLE python_messages)
    list(TRANSFORM protos REPLACE "(.*)\\.proto$" "${python_dir}/\\1_pb2_grpc.py" OUTPUT_VARIABLE python_stubs)
    add_custom_command(OUTPUT ${python_messages} ${python_stubs} DEPENDS ${protos}
        COMMAND ${PROTOC} -I. --plugin=protoc-gen-grpc=${GRPC_PYTHON_PLUGIN} --python_out=${python_dir}
                --grpc_out=${python_dir} ${protos}
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMENT "Generating Python from the protos" VERBATIM)
    add_custom_target(ts_python_stubs ALL DEPENDS ${python_messages} ${python_stubs})
endif()
