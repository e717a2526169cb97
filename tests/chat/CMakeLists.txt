add_executable(chat_renderer renderer.c)
target_link_libraries(chat_renderer PRIVATE ts_chat)

treespec_python_test(chat_templates tests/chat)
