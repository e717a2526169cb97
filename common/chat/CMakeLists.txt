add_library(ts_chat STATIC chat.c conversation.c files.c kimi_tools.c template.c)
target_link_libraries(ts_chat PUBLIC ts_jinja)

add_library(ts_reply STATIC reply.c reply_call.c)
target_link_libraries(ts_reply PUBLIC ts_text)
