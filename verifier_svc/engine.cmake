add_library(ts_engine STATIC engine.c engine_step.c output.c target.c target_weights.c)
target_link_libraries(ts_engine PUBLIC ts_decoder)
