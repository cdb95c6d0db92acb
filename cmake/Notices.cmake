# What an installation owes to the libraries that are linked into it. On Debian and its kin, this
# installs each one's copyright file, and sets `built_using` to their exact sources.

install(FILES ${packaging}/NOTICE TYPE DOC)

get_property(archives GLOBAL PROPERTY UNSPOOL_ARCHIVES)
find_program(DPKG_QUERY dpkg-query)
if(NOT DPKG_QUERY OR CMAKE_CROSSCOMPILING)
  return()
endif()

execute_process(COMMAND ${DPKG_QUERY} --search ${archives} OUTPUT_VARIABLE owners ERROR_QUIET)
string(REGEX REPLACE ":[^\n]*\n" ";" packages "${owners}")
list(REMOVE_DUPLICATES packages)
foreach(package ${packages})
  file(REAL_PATH /usr/share/doc/${package}/copyright notice)
  install(FILES ${notice} DESTINATION ${CMAKE_INSTALL_DOCDIR}/third-party RENAME ${package} OPTIONAL)
  execute_process(COMMAND ${DPKG_QUERY} --show "--showformat=\${source:Package} (= \${source:Version});"
                          ${package} OUTPUT_VARIABLE source)
  list(APPEND built_using ${source})
endforeach()
list(REMOVE_DUPLICATES built_using)
list(JOIN built_using ", " built_using)
