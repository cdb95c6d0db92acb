# A runtime's table/ folder belongs to libunspool-symbols, and so needs only libc.
file(GLOB table_sources CONFIGURE_DEPENDS table.c */table/*.c)
add_library(runtime_tables STATIC ${table_sources})
set_target_properties(runtime_tables PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(runtime_tables PUBLIC unspool_static)

unspool_layer(layer_target)
get_target_property(sources layer_runtimes SOURCES)
list(REMOVE_ITEM sources ${table_sources})
set_target_properties(layer_runtimes PROPERTIES SOURCES "${sources}")

# For a library that runs inside a target. The linker takes only self.c and what that needs.
add_library(runtime_self INTERFACE)
add_dependencies(runtime_self layer_runtimes)
target_link_libraries(runtime_self INTERFACE $<TARGET_FILE:layer_runtimes> unspool_static)
