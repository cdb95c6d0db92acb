if(NOT TARGET bench_stacks)
  return()
endif()

capture_program(stacks_all unspool_static -fno-omit-frame-pointer -Wa,--gsframe)
target_sources(bench_stacks_all PRIVATE methods/more_methods.c)
set_target_properties(bench_stacks_all PROPERTIES ENABLE_EXPORTS ON)
