add_library(ts_dflash STATIC dflash.c dflash_config.c dflash_model.c dflash_passes.c draft_vocabulary.c)
target_link_libraries(ts_dflash PUBLIC ts_decoder)
