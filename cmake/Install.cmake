# What `cmake --install` lays down, and the .deb.

# The paths in a .pc file count from the file, so an installed tree may move.
function(install_pkg_config name)
  file(RELATIVE_PATH pkg_config_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH relative_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH relative_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${packaging}/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

install(TARGETS ${exported_targets} EXPORT unspool)
install_pkg_config(unspool)
install_pkg_config(unspool-preload)
install(DIRECTORY include/ TYPE INCLUDE PATTERN symbols.h EXCLUDE PATTERN *.hpp EXCLUDE)
install(FILES ${packaging}/man/unspool.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3)
install(FILES LICENSE README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

if(UNSPOOL_SYMBOLS)
  install_pkg_config(unspool-symbols)
  install_pkg_config(unspool-cxx)
  install(TARGETS unspool_symbols_static)
  install(FILES include/unspool/symbols.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/unspool)
  install(FILES include/unspool.hpp TYPE INCLUDE)
endif()

if(UNSPOOL_TOOLS)
  install(TARGETS unspool)
  install(TARGETS unspool_preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/unspool)
  install(FILES ${packaging}/unspool.bash RENAME unspool
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  include(${CMAKE_CURRENT_LIST_DIR}/Notices.cmake)

  find_program(HELP2MAN help2man)
  if(HELP2MAN AND NOT CMAKE_CROSSCOMPILING)
    add_custom_command(OUTPUT man1/unspool.1 DEPENDS unspool cmake/ManPages.cmake VERBATIM
                       COMMAND ${CMAKE_COMMAND} -DHELP2MAN=${HELP2MAN} -DCOMMAND=$<TARGET_FILE:unspool>
                               -DOUTPUT=man1 -P ${PROJECT_SOURCE_DIR}/cmake/ManPages.cmake)
    add_custom_target(unspool_man_pages ALL DEPENDS man1/unspool.1)
    install(DIRECTORY ${PROJECT_BINARY_DIR}/man1 TYPE MAN)
  endif()
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(unspool-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT unspool NAMESPACE unspool:: FILE unspool-config.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/unspool)
install(FILES ${PROJECT_BINARY_DIR}/unspool-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/unspool)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  # The crash handler and the systemd unit know the command by its absolute path.
  set(CPACK_PACKAGING_INSTALL_PREFIX ${CMAKE_INSTALL_PREFIX})
  set(CPACK_PACKAGE_CONTACT "The unspool authors")
  set(CPACK_PACKAGE_DESCRIPTION "A C library for logs, traces and crash reports, and a command that \
profiles,\nsymbolizes and dumps stacks.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libcurl4, libdebuginfod1") # loaded only when used
  if(built_using) # CPack has no variable for this field
    string(APPEND CPACK_DEBIAN_PACKAGE_RECOMMENDS "\nBuilt-Using: ${built_using}")
  endif()
  include(CPack)
endif()
