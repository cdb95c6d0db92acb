# libunspool-compat.so: other unwinders' interfaces, on a copy of the engine that it keeps to itself.
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" UNSPOOL_X86_64)
if(UNSPOOL_X86_64)
  file(GLOB sources CONFIGURE_DEPENDS *.c x86_64/*.c)
else()
  file(GLOB sources CONFIGURE_DEPENDS *.c aarch64/*.c)
endif()

add_library(unspool_compat SHARED ${sources})
set_target_properties(unspool_compat PROPERTIES OUTPUT_NAME unspool-compat EXPORT_NAME compat
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(unspool::compat ALIAS unspool_compat)
# libgcc takes over by unwinding through these functions, so they need tables.
target_compile_options(unspool_compat PRIVATE -fno-plt -fasynchronous-unwind-tables)
# Each step waits on the last one's pc, which is slow to get through a vector register.
target_compile_options(unspool_compat PRIVATE -fno-tree-slp-vectorize)
target_link_libraries(unspool_compat PRIVATE unspool_static ${CMAKE_DL_LIBS})
target_link_options(unspool_compat PRIVATE -Wl,-z,now,-z,nodelete,-Bsymbolic-functions
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
