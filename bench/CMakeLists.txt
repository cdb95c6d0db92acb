# The programs that the benchmarks run. scripts/bench builds them; a plain build does not.

find_package(PkgConfig REQUIRED)
add_custom_target(benchmarks)

# unspool_bench(NAME SOURCE...): builds bench/NAME in the build folder, as the target bench_NAME.
function(unspool_bench name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${ARGN})
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
  add_dependencies(benchmarks bench_${name})
endfunction()

file(GLOB areas CONFIGURE_DEPENDS */programs.cmake)
foreach(area ${areas})
  include(${area})
endforeach()
