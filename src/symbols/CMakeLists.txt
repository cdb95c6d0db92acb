# libunspool-symbols: this folder and the runtimes' tables.
pkg_check_modules(SYMBOLS REQUIRED IMPORTED_TARGET GLOBAL libdw libelf libdeflate libzstd liblzma)
find_library(IBERTY_LIBRARY iberty REQUIRED)
set_property(GLOBAL APPEND PROPERTY UNSPOOL_ARCHIVES ${IBERTY_LIBRARY})
find_package(Threads REQUIRED)
set(dependencies PkgConfig::SYMBOLS ${IBERTY_LIBRARY} ${CMAKE_THREAD_LIBS_INIT} ${CMAKE_DL_LIBS})

# A runtime's table/ folder belongs to this library, and so needs only libc.
set(runtimes ${PROJECT_SOURCE_DIR}/src/runtimes)
file(GLOB table_sources CONFIGURE_DEPENDS ${runtimes}/table.c ${runtimes}/*/table/*.c)
add_library(runtime_tables STATIC ${table_sources})
set_target_properties(runtime_tables PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(runtime_tables PUBLIC unspool_static)

unspool_layer(runtime_tables ${dependencies})

set(objects $<TARGET_OBJECTS:layer_symbols> $<TARGET_OBJECTS:runtime_tables>)
add_library(unspool_symbols_static STATIC ${objects})
target_link_libraries(unspool_symbols_static PUBLIC unspool_static ${dependencies})

# libunspool.so exports none of its ELF and CFI readers, so this takes a private copy of them.
add_library(unspool_symbols_shared SHARED $<TARGET_OBJECTS:layer_symbols>)
target_link_libraries(unspool_symbols_shared PRIVATE runtime_tables ${dependencies}
                      INTERFACE unspool_shared)
target_link_options(unspool_symbols_shared PRIVATE -Wl,--exclude-libs,ALL)

set_target_properties(unspool_symbols_static unspool_symbols_shared PROPERTIES
                      OUTPUT_NAME unspool-symbols LINKER_LANGUAGE C)
set_target_properties(unspool_symbols_shared PROPERTIES
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
