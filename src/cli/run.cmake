# The libraries that the command preloads.
add_dependencies(unspool unspool_preload unspool_compat unspool_heap)

file(RELATIVE_PATH installed_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(layer_sources PRIVATE INSTALLED_LIBRARIES="${installed_libraries}")

# Its reports show the frames of interpreters too.
target_sources(unspool_preload PRIVATE ${PROJECT_SOURCE_DIR}/src/preload/runtime_frames.c)
target_link_libraries(unspool_preload PRIVATE runtime_self)
