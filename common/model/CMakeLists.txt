pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET GLOBAL libcrypto)

add_library(ts_model STATIC
    cache.c cache_metrics.c grouped_attention.c loader.c loader_find.c memory.c mlp.c packing.c pages.c prefix_index.c
    projection.c quantise.c reading.c require.c residual.c rope.c rule_stage.c stage.c target_config.c vocabulary.c
    weight.c)
target_link_libraries(ts_model PUBLIC ts_base ts_formats ts_kernels ts_metrics PRIVATE PkgConfig::CRYPTO PkgConfig::PCRE2)
