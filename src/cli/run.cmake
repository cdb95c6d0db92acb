# The libraries that the command preloads.
add_dependencies(unspool unspool_preload unspool_compat unspool_heap)

file(RELATIVE_PATH installed_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(layer_sources PRIVATE INSTALLED_LIBRARIES="${installed_libraries}")
