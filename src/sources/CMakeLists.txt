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
set(object ${CMAKE_CURRENT_BINARY_DIR}/sample.bpf.o)
add_custom_command(
  OUTPUT ${object}
  COMMAND ${BPF_CLANG} -target bpfel -mcpu=v3 -ffreestanding -O2 -g -Wall -Wextra
          $<$<BOOL:${UNSPOOL_WERROR}>:-Werror> -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.
          -I${PROJECT_SOURCE_DIR}/src ${header_flags} -MD -MF ${object}.d
          -c ${CMAKE_CURRENT_SOURCE_DIR}/bpf/sample.bpf.c -o ${object}
  DEPENDS bpf/sample.bpf.c
  DEPFILE ${object}.d
  COMMAND_EXPAND_LISTS VERBATIM)
set_source_files_properties(bpf/program.c PROPERTIES
                            OBJECT_DEPENDS ${object} COMPILE_DEFINITIONS BPF_OBJECT_FILE="${object}")
# The recorder reads Python's code objects from the program's maps.
foreach(layer layer_record layer_sources)
  target_compile_definitions(${layer} PRIVATE UNSPOOL_BPF)
  target_link_libraries(${layer} PRIVATE PkgConfig::LIBBPF)
endforeach()
