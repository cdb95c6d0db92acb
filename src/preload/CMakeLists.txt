# libunspool-preload: an archive to link in, and the module that `unspool run` preloads.
add_library(unspool_preload_static STATIC preload.c)
target_link_libraries(unspool_preload_static INTERFACE unspool_shared ${CMAKE_DL_LIBS})
target_link_options(unspool_preload_static INTERFACE -Wl,--undefined=unspool_preload)

# The module has a folder to itself, which may go on a search path.
add_library(unspool_preload MODULE EXCLUDE_FROM_ALL preload.c)
set_target_properties(unspool_preload PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/preload)
target_link_libraries(unspool_preload PRIVATE unspool_static ${CMAKE_DL_LIBS})
# A program's own libunspool, of whatever version, must stay apart from this copy.
target_link_options(unspool_preload PRIVATE -Wl,-z,now,--exclude-libs,ALL)

foreach(target unspool_preload unspool_preload_static)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME unspool-preload)
  target_compile_options(${target} PRIVATE -O2 -fno-plt)
endforeach()
