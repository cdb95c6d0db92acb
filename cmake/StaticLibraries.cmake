# Links the command's libraries into it, to make one portable file that also starts sooner. libc stays
# shared, so that the network libraries can still be loaded when they are needed.

set(modules glib-2.0 jansson sqlite3 libprotobuf-c libxxhash libdw libdeflate libzstd liblzma ncursesw)
if(UNSPOOL_BPF)
  list(PREPEND modules libbpf)
endif()
pkg_check_modules(EMBEDDED REQUIRED ${modules})
# libc has the first three, and only the parts of libdw that open files use the last.
list(REMOVE_ITEM EMBEDDED_STATIC_LIBRARIES m pthread dl bz2)

# All or none: a shared libdw must not meet a second copy of libelf.
foreach(name ${EMBEDDED_STATIC_LIBRARIES})
  find_library(ARCHIVE_${name} lib${name}.a HINTS ${EMBEDDED_STATIC_LIBRARY_DIRS})
  mark_as_advanced(ARCHIVE_${name})
  if(NOT ARCHIVE_${name})
    message(STATUS "There is no lib${name}.a, so the command will load shared libraries")
    return()
  endif()
  list(APPEND archives ${ARCHIVE_${name}})
endforeach()

# The layers go on to name the shared libraries, which by then have nothing left to give.
get_property(layers GLOBAL PROPERTY UNSPOOL_LAYERS)
target_link_libraries(unspool PRIVATE -Wl,--start-group ${layers} ${archives} -Wl,--end-group)
target_link_options(unspool PRIVATE -Wl,--as-needed)
set_property(GLOBAL APPEND PROPERTY UNSPOOL_ARCHIVES ${archives})
