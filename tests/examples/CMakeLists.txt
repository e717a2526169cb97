# mypy checks the examples against these, which lie beside the build's Python stubs.
set(typed common drafter verifier)
list(TRANSFORM typed REPLACE ".+" "${PROJECT_SOURCE_DIR}/proto/treespec/v1/\\0.proto" OUTPUT_VARIABLE protos)
list(TRANSFORM typed REPLACE ".+" "${PROJECT_BINARY_DIR}/python/treespec/v1/\\0_pb2.pyi" OUTPUT_VARIABLE types)
add_custom_command(OUTPUT ${types} DEPENDS ${protos}
    COMMAND ${PROTOC} -I${PROJECT_SOURCE_DIR}/proto --pyi_out=${PROJECT_BINARY_DIR}/python ${protos}
    COMMENT "Generating Python types from the protos" VERBATIM)
add_custom_target(ts_python_types ALL DEPENDS ${types})

treespec_python_test(examples tests/examples/test_examples.py)
