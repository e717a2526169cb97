treespec_c_test(kdtr_reader ts_test_support)

add_library(ts_test_matrices STATIC matrices.c)
target_link_libraries(ts_test_matrices PUBLIC ts_test_support)

foreach(name trees logits paths attention rows)
    treespec_c_test(${name} PER_DEVICE ts_test_support)
endforeach()
foreach(name matmul experts)
    treespec_c_test(${name} PER_DEVICE ts_test_matrices)
endforeach()
