# libunspool-cxx: an archive, since its hook must be part of the program.
add_library(unspool_cxx STATIC hooks.c)
set_target_properties(unspool_cxx PROPERTIES OUTPUT_NAME unspool-cxx)
target_compile_options(unspool_cxx PRIVATE -O2 -fno-plt -fasynchronous-unwind-tables)
target_link_libraries(unspool_cxx INTERFACE unspool_symbols_shared ${CMAKE_DL_LIBS})
target_link_options(unspool_cxx INTERFACE
                    -Wl,--wrap=__cxa_allocate_exception,--undefined=__wrap___cxa_allocate_exception)
set_target_properties(unspool_cxx PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_17)
