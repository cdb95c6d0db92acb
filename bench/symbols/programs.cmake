unspool_bench(symbols_round_trip symbols/round_trip.c)

# gcc comes with the peer.
find_library(BACKTRACE_LIBRARY backtrace HINTS ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})
find_path(BACKTRACE_INCLUDE backtrace.h HINTS ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
if(BACKTRACE_LIBRARY AND BACKTRACE_INCLUDE)
  unspool_bench(symbols_library symbols/library.c)
  target_compile_options(bench_symbols_library PRIVATE -idirafter${BACKTRACE_INCLUDE}) # for clang
  target_link_libraries(bench_symbols_library PRIVATE unspool_symbols_shared ${BACKTRACE_LIBRARY})
endif()
