add_library(ts_chat STATIC chat.c)
target_link_libraries(ts_chat PUBLIC ts_text)
