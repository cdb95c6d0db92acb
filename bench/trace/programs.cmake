pkg_check_modules(LIBUNWIND IMPORTED_TARGET libunwind)
if(NOT LIBUNWIND_FOUND)
  return()
endif()

foreach(name logging logging_fp)
  unspool_bench(${name} capture/stacks.c capture/chain.c capture/methods.c)
  target_link_libraries(bench_${name} PRIVATE unspool_shared PkgConfig::LIBUNWIND)
  # glibc names only exported functions.
  set_target_properties(bench_${name} PROPERTIES ENABLE_EXPORTS ON)
endforeach()
target_compile_options(bench_logging PRIVATE -fomit-frame-pointer)
target_compile_options(bench_logging_fp PRIVATE -fno-omit-frame-pointer)

unspool_bench(traced_sqlite trace/sqlite.c)
target_link_libraries(bench_traced_sqlite PRIVATE unspool_shared PkgConfig::SQLITE)

unspool_bench(rare_calls trace/rare_calls.c capture/chain.c)
target_link_libraries(bench_rare_calls PRIVATE unspool_shared)
