# The one place where llguidance is obtained, for systems that have no library of it. Its authors publish its C API only
# inside their Python wheel, so this downloads that with pip, which knows the site's index and certificates.
set(TREESPEC_LLGUIDANCE AUTO CACHE STRING "Download llguidance, for schemas: ON, OFF, or AUTO to go on if that fails")

set(llguidance_version 1.9.1)
set(llguidance_sha256_x86_64 dfac6021d9c4c5ef16b3a1d336c05ca5e8208ff30dec29d1c63ebcafbee3a346)
set(llguidance_sha256_aarch64 31b75c9f6e09d000d062ef7e4eb3bcb3759fc1eda5619be50fdd8a830b0e8bdf)

# The programs look for this folder beside themselves, and beside their own folder.
set(helper_dir libexec/treespec)

# Sets `problem`, unless `wheel` is there afterwards with the right hash.
function(download_llguidance wheel platform sha256)
    get_filename_component(folder ${wheel} DIRECTORY)
    if(NOT EXISTS ${wheel})
        execute_process(
            COMMAND python3 -m pip download --quiet --disable-pip-version-check --no-input --retries 1 --no-deps
                --only-binary :all: --platform ${platform} --dest ${folder} llguidance==${llguidance_version}
            TIMEOUT 120 RESULT_VARIABLE result OUTPUT_QUIET ERROR_VARIABLE errors)
    endif()
    if(NOT EXISTS ${wheel})
        set(problem "`python3 -m pip download` did not give ${wheel} (${result}): ${errors}" PARENT_SCOPE)
        return()
    endif()
    file(SHA256 ${wheel} actual)
    if(NOT actual STREQUAL sha256)
        file(REMOVE ${wheel})
        set(problem "${wheel} had the SHA-256 ${actual}, not ${sha256}, and was deleted" PARENT_SCOPE)
    endif()
endfunction()

# The wheel's module refers to Python's functions, which its C API never calls but which must be defined for it to
# load. So libllguidance.so defines those as dummies, and depends on the module, which stays as it was published.
function(wrap_llguidance wheel)
    get_filename_component(folder ${wheel} DIRECTORY)
    set(output ${PROJECT_BINARY_DIR}/${helper_dir})
    set(module ${output}/libllguidance-wheel.so)
    set(licence llguidance-${llguidance_version}.dist-info/licenses/LICENSE)
    file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${folder} PATTERNS llguidance/_lib.abi3.so ${licence})
    configure_file(${folder}/llguidance/_lib.abi3.so ${module} COPYONLY)

    execute_process(COMMAND ${CMAKE_NM} -D -u ${module} OUTPUT_VARIABLE undefined COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL " _?Py[A-Za-z0-9_]+" names "${undefined}")
    list(JOIN names ", *" names)
    file(CONFIGURE OUTPUT ${folder}/dummies.c CONTENT "void *@names@;\n" @ONLY)
    add_custom_command(OUTPUT ${output}/libllguidance.so DEPENDS ${folder}/dummies.c ${module} VERBATIM
        COMMAND ${CMAKE_C_COMPILER} -shared -fPIC -o ${output}/libllguidance.so ${folder}/dummies.c -L${output}
            -Wl,--no-as-needed -lllguidance-wheel -Wl,-rpath,$ORIGIN)
    add_custom_target(llguidance ALL DEPENDS ${output}/libllguidance.so)

    install(FILES ${output}/libllguidance.so ${module} DESTINATION ${helper_dir})
    install(FILES ${folder}/${licence} DESTINATION ${helper_dir} RENAME llguidance-LICENSE)
endfunction()

if(TREESPEC_LLGUIDANCE)
    set(platform manylinux_2_31_${CMAKE_SYSTEM_PROCESSOR})
    set(wheel ${PROJECT_BINARY_DIR}/llguidance/llguidance-${llguidance_version}-cp39-abi3-${platform}.whl)
    set(problem "")
    if(DEFINED llguidance_sha256_${CMAKE_SYSTEM_PROCESSOR})
        download_llguidance(${wheel} ${platform} ${llguidance_sha256_${CMAKE_SYSTEM_PROCESSOR}})
    else()
        set(problem "no build of it is pinned for ${CMAKE_SYSTEM_PROCESSOR}")
    endif()
    if(problem STREQUAL "")
        wrap_llguidance(${wheel})
    elseif(TREESPEC_LLGUIDANCE STREQUAL "AUTO")
        message(WARNING "Schemas will be refused unless the system has llguidance: ${problem}")
    else()
        message(FATAL_ERROR "llguidance cannot be had: ${problem}")
    endif()
endif()
