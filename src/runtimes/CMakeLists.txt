unspool_layer(layer_target)
get_target_property(sources layer_runtimes SOURCES)
get_target_property(table_sources runtime_tables SOURCES)
list(REMOVE_ITEM sources ${table_sources})
set_target_properties(layer_runtimes PROPERTIES SOURCES "${sources}")

# For a library that runs inside a target. The linker takes only self.c and what that needs.
add_library(runtime_self INTERFACE)
add_dependencies(runtime_self layer_runtimes)
target_link_libraries(runtime_self INTERFACE $<TARGET_FILE:layer_runtimes> unspool_static)
