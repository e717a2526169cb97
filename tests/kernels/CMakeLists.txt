treespec_c_test(kdtr_reader ts_test_support)
treespec_c_test(collective ts_test_support)

add_library(ts_test_matrices STATIC matrices.c)
target_link_libraries(ts_test_matrices PUBLIC ts_test_support)

foreach(name trees logits sampling paths attention fp8_cache delta rows graphs measure)
    treespec_c_test(${name} PER_DEVICE ts_test_support)
endforeach()
set_tests_properties(graphs_cuda PROPERTIES RUN_SERIAL ON) # it fills the GPU's memory
add_executable(test_links test_links.c)
target_link_libraries(test_links PRIVATE ts_test_support)
treespec_test(links_cuda $<TARGET_FILE:test_links> cuda)
set_tests_properties(links_cuda PROPERTIES RUN_SERIAL ON) # its ranks wait for each other, and would for other tests
foreach(name matmul experts)
    treespec_c_test(${name} PER_DEVICE ts_test_matrices)
endforeach()

treespec_c_test(shared_memory ts_test_support ts_formats)
if(CMAKE_CUDA_COMPILER_LOADED AND treespec_architectures MATCHES "120[af]?")
    list(LENGTH treespec_architectures count)
    # nvcc puts the architecture in a file's name only when there are several.
    target_compile_definitions(test_shared_memory PRIVATE
        CUBIN_SUFFIX="$<$<NOT:$<EQUAL:${count},1>>:.compute_${CMAKE_MATCH_0}>.cubin")
endif()
