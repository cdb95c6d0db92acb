# Tests are found by name. In tests/FOLDER/:
#   NAME_test.c   a cmocka program, linked with src/FOLDER and what that uses
#   NAME_fuzz.c   a libFuzzer target, linked likewise, in a build for fuzzing
#   NAME.bats     tests that run programs
#   NAME.cmake    anything else that the folder's tests need built

find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
find_program(BATS bats)
if(NOT CMOCKA_FOUND OR NOT BATS)
  message(STATUS "Not building the tests, which need cmocka and bats; scripts/test installs them")
  return()
endif()

set(test_environment
    UNSPOOL_BUILD=${PROJECT_BINARY_DIR} UNSPOOL_SOURCE=${PROJECT_SOURCE_DIR} DEBUGINFOD_URLS=
    XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache)

# unspool_add_test(NAME COMMAND...)
function(unspool_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES
                       ENVIRONMENT "${test_environment}" TIMEOUT 600 SKIP_RETURN_CODE 77)
endfunction()

# Builds FOLDER/NAME.c as the target FOLDER_NAME, and leaves that name in `target`.
function(add_test_program source)
  string(REGEX REPLACE "^([^/]+)/(.*)\\.c$" "\\1_\\2" name ${source})
  string(REGEX REPLACE "/.*" "" folder ${source})
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  if(TARGET layer_${folder})
    target_link_libraries(${name} PRIVATE layer_${folder})
  endif()
  target_link_libraries(${name} PRIVATE unspool_static ${ARGN})
  set(target ${name} PARENT_SCOPE)
endfunction()

function(find_tests out pattern)
  file(GLOB found CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */${pattern})
  set(${out} ${found} PARENT_SCOPE)
endfunction()

find_tests(sources *_test.c)
foreach(source ${sources})
  add_test_program(${source} PkgConfig::CMOCKA PkgConfig::GLIB m)
  string(REGEX REPLACE "\\.c$" "" name ${source})
  unspool_add_test(${name} ${target})
  set_tests_properties(${name} PROPERTIES LABELS unit)
endforeach()

if(UNSPOOL_SANITIZE MATCHES fuzzer)
  add_custom_target(fuzzers)
  find_tests(sources *_fuzz.c)
  foreach(source ${sources})
    add_test_program(${source} -fsanitize=fuzzer)
    add_dependencies(fuzzers ${target})
  endforeach()
endif()

find_tests(scripts *.bats)
foreach(script ${scripts})
  unspool_add_test(${script} ${BATS} --print-output-on-failure ${CMAKE_CURRENT_SOURCE_DIR}/${script})
endforeach()

find_tests(extras *.cmake)
foreach(extra ${extras})
  include(${extra})
endforeach()
