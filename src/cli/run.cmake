# The library that `unspool run` preloads. It has a folder to itself, which may go on a search path.
add_library(unspool_preload MODULE ${PROJECT_SOURCE_DIR}/src/preload/preload.c)
set_target_properties(unspool_preload PROPERTIES OUTPUT_NAME unspool-preload
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/preload)
target_compile_options(unspool_preload PRIVATE -O2 -fno-plt)
target_link_libraries(unspool_preload PRIVATE unspool_static ${CMAKE_DL_LIBS})
# A program's own libunspool, of whatever version, must stay apart from this copy.
target_link_options(unspool_preload PRIVATE -Wl,-z,now,--exclude-libs,ALL)
add_dependencies(unspool unspool_preload unspool_compat unspool_heap)

install(TARGETS unspool_preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/unspool)
file(RELATIVE_PATH installed_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(layer_sources PRIVATE INSTALLED_LIBRARIES="${installed_libraries}")
