# 10.40 is the first to know \p{sc=Han} and \p{White_Space}.
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)

add_library(ts_text STATIC bpe.c commit.c tiktoken.c tokenizer.c utf8.c vocabulary.c)
target_link_libraries(ts_text PUBLIC ts_formats PRIVATE PkgConfig::PCRE2)
