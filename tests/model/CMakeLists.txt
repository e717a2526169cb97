add_library(ts_test_models STATIC runner.c pair.c configs.c)
target_link_libraries(ts_test_models PUBLIC ts_test_support ts_engine ts_drafters)

foreach(name golden targets exactness logits_processors dflash speculators beams conformance loaded_weights)
    treespec_c_test(${name} PER_DEVICE ts_test_models)
endforeach()
add_executable(test_long_prompts test_long_prompts.c)
target_link_libraries(test_long_prompts PRIVATE ts_test_models PkgConfig::CMOCKA)
treespec_test(long_prompts_cuda $<TARGET_FILE:test_long_prompts> cuda)
foreach(name ranks model_configs drafter_configs published_configs page_pool)
    treespec_c_test(${name} ts_test_models)
endforeach()

# The products are tiny, and BLAS threads that wait for a busy core make them ten times slower.
treespec_python_test(references ${CMAKE_CURRENT_SOURCE_DIR})
set_property(TEST references APPEND PROPERTY ENVIRONMENT OPENBLAS_NUM_THREADS=1)
