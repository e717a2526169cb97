# From 7.85 on, libcurl has the options used here, and keeps a token from another port or scheme as from another host.
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET GLOBAL libcurl>=7.85)

add_library(ts_hub STATIC cache.c client.c download.c models.c name.c settings.c snapshot.c)
target_link_libraries(ts_hub PUBLIC ts_model PRIVATE PkgConfig::CRYPTO PkgConfig::CURL)
set_source_files_properties(client.c PROPERTIES COMPILE_DEFINITIONS TS_VERSION="${PROJECT_VERSION}")
