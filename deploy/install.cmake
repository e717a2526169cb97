# What `cmake --install` puts where, and the Debian package that CPack makes of it.
include(GNUInstallDirs)
set(data_dir ${CMAKE_INSTALL_DATADIR}/treespec)

# In one folder, since treespec looks for the services beside itself.
install(TARGETS treespec treespec-both treespec-drafter treespec-verifier)
install(DIRECTORY proto/treespec DESTINATION ${data_dir}/proto)
install(DIRECTORY refs/demo deploy/monitoring DESTINATION ${data_dir})
install(DIRECTORY examples DESTINATION ${data_dir} PATTERN __pycache__ EXCLUDE REGEX "/examples/treespec$" EXCLUDE)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT treespec CACHE STRING "The Maintainer field of the Debian package")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "speculative-decoding server for language models")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "A drafter service proposes trees of tokens, and a verifier service scores each\n"
    "in one pass of the target model. Clients use gRPC or OpenAI's HTTP API.")
string(JOIN "" CPACK_DEBIAN_PACKAGE_DESCRIPTION ${CPACK_DEBIAN_PACKAGE_DESCRIPTION})
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# No library names this one, but downloads by name fail without it.
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
if(CMAKE_CUDA_COMPILER_LOADED)
    set(CPACK_DEBIAN_PACKAGE_SUGGESTS libnccl2)
endif()
# `git archive` does this job; CPack's version would take the build folders along.
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
