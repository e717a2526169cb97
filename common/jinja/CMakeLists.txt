add_library(ts_jinja STATIC access.c arithmetic.c builtins.c collections.c compare.c conversions.c evaluate.c execute.c
    globals.c jinja.c letters.c lexer.c parse_expression.c parse_statement.c parser.c predicates.c print.c run.c
    strings.c text.c value.c)
target_link_libraries(ts_jinja PUBLIC ts_text PRIVATE PkgConfig::UTF8PROC m)
