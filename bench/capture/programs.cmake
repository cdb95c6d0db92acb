pkg_check_modules(LIBUNWIND IMPORTED_TARGET libunwind)
if(NOT LIBUNWIND_FOUND)
  return()
endif()

# capture_program(NAME LIBRARY FLAG...): stacks.c, linked with a libunspool.
function(capture_program name library)
  unspool_bench(${name} capture/stacks.c capture/chain.c capture/methods.c)
  target_compile_options(bench_${name} PRIVATE ${ARGN})
  target_link_libraries(bench_${name} PRIVATE ${library} PkgConfig::LIBUNWIND)
endfunction()

capture_program(stacks unspool_static -fomit-frame-pointer)
capture_program(stacks_fp unspool_static -fno-omit-frame-pointer)
capture_program(stacks_shared unspool_shared -fomit-frame-pointer)
capture_program(stacks_shared_fp unspool_shared -fno-omit-frame-pointer)

add_library(bench_chain MODULE EXCLUDE_FROM_ALL capture/chain.c)
add_library(bench_chain_no_id MODULE EXCLUDE_FROM_ALL capture/chain.c)
target_link_options(bench_chain_no_id PRIVATE -Wl,--build-id=none)
add_library(bench_hook MODULE EXCLUDE_FROM_ALL capture/hook.c capture/methods.c)
target_link_libraries(bench_hook PRIVATE unspool_shared PkgConfig::LIBUNWIND)
set_target_properties(bench_chain bench_chain_no_id bench_hook PROPERTIES
                      PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(benchmarks bench_chain bench_chain_no_id bench_hook)

# These two take CACHE_OFF from the environment.
set(cache_off ${PROJECT_SOURCE_DIR}/tests/fixtures/library/cache_off.c)
capture_program(stacks_switched unspool_static -fomit-frame-pointer)
target_sources(bench_stacks_switched PRIVATE ${cache_off})
add_library(bench_hook_switched MODULE EXCLUDE_FROM_ALL capture/hook.c capture/methods.c ${cache_off})
target_link_libraries(bench_hook_switched PRIVATE unspool_static PkgConfig::LIBUNWIND)
set_target_properties(bench_hook_switched PROPERTIES
                      PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(benchmarks bench_hook_switched)
