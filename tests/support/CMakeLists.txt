add_library(ts_test_support STATIC harness.c values.c bundle.c batches.c ranks.c)
target_link_libraries(ts_test_support PUBLIC ts_kernels PkgConfig::CMOCKA)
