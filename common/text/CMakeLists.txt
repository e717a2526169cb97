# 10.40 is the first to know \p{sc=Han} and \p{White_Space}.
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

add_library(ts_text STATIC added.c bpe.c commit.c definition.c json_steps.c merges.c nfc.c respell.c splitter.c
    tiktoken.c tokenizer.c tokenizer_json.c utf8.c vocabulary.c)
target_link_libraries(ts_text PUBLIC ts_formats PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
