add_library(ts_model STATIC
    cache.c loader.c mlp.c pages.c require.c residual.c rope.c stage.c target_config.c vocabulary.c)
target_link_libraries(ts_model PUBLIC ts_formats ts_kernels)
