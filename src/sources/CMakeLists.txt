unspool_layer(layer_record)

if(NOT UNSPOOL_BPF)
  unspool_sources(bpf_sources ${CMAKE_CURRENT_SOURCE_DIR}/bpf)
  set_source_files_properties(${bpf_sources} PROPERTIES HEADER_FILE_ONLY ON)
  return()
endif()

find_program(BPF_CLANG NAMES clang)
pkg_check_modules(LIBBPF IMPORTED_TARGET GLOBAL libbpf>=1.0)
if(NOT BPF_CLANG OR NOT LIBBPF_FOUND)
  message(FATAL_ERROR "The eBPF sampler needs clang and libbpf; install them, or pass -DUNSPOOL_BPF=OFF")
endif()

# The kernel's and libbpf's headers are wherever the C compiler finds its own.
set(header_flags ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES} ${LIBBPF_INCLUDE_DIRS})
list(TRANSFORM header_flags PREPEND -idirafter)

# add_bpf_object(NAME SOURCE FLAG...): compiles one, for bpf/program.c to embed.
macro(add_bpf_object name source)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.bpf.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${BPF_CLANG} -target bpfel -mcpu=v3 -ffreestanding -O2 -g -Wall -Wextra ${ARGN}
            $<$<BOOL:${UNSPOOL_WERROR}>:-Werror> -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.
            -I${PROJECT_SOURCE_DIR}/src ${header_flags} -MD -MF ${object}.d
            -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
    DEPENDS ${source}
    DEPFILE ${object}.d
    COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND objects ${object})
  string(APPEND object_list "OBJECT(${name}, \"${object}\")\n")
endmacro()

add_bpf_object(sample bpf/sample.bpf.c)
add_bpf_object(sleepers bpf/sleepers.bpf.c)
file(GLOB walks CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src
     ${PROJECT_SOURCE_DIR}/src/runtimes/*/walk.bpf.h)
foreach(walk ${walks})
  string(REGEX REPLACE "runtimes/(.*)/.*" "\\1" runtime ${walk})
  add_bpf_object(${runtime} bpf/runtime.bpf.c "-DRUNTIME_PROGRAM=<${walk}>")
endforeach()
file(CONFIGURE OUTPUT bpf_objects.h CONTENT "${object_list}")
set_source_files_properties(bpf/program.c PROPERTIES OBJECT_DEPENDS "${objects}"
                            COMPILE_DEFINITIONS BPF_OBJECT_LIST="${CMAKE_CURRENT_BINARY_DIR}/bpf_objects.h")
target_compile_definitions(layer_sources PRIVATE UNSPOOL_BPF)
target_link_libraries(layer_sources PRIVATE PkgConfig::LIBBPF)
