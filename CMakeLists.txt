cmake_minimum_required(VERSION 3.21)
project(unspool VERSION 0.2.0 LANGUAGES C
        DESCRIPTION "Whole, exact stack traces without frame pointers")

include(CMakeDependentOption)
include(GNUInstallDirs)

option(UNSPOOL_TOOLS "Build the command as well as the libraries" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(UNSPOOL_SYMBOLS "Build libunspool-symbols and libunspool-cxx" OFF
                       "NOT UNSPOOL_TOOLS" ON)
cmake_dependent_option(UNSPOOL_INSTALL "Add to what `cmake --install` lays down"
                       ${PROJECT_IS_TOP_LEVEL} "NOT UNSPOOL_TOOLS" ON)
cmake_dependent_option(UNSPOOL_BPF "Build the eBPF sampler, with clang" ON UNSPOOL_TOOLS OFF)
cmake_dependent_option(UNSPOOL_STATIC_LIBRARIES "Link the command's libraries into it, but for libc"
                       OFF UNSPOOL_TOOLS OFF)
option(UNSPOOL_WERROR "Treat compiler warnings as errors" OFF)
set(UNSPOOL_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests" ${UNSPOOL_TOOLS})
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
elseif(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2)
endif()

include(cmake/Layers.cmake)
add_subdirectory(src)
include(cmake/Export.cmake)
if(UNSPOOL_INSTALL)
  include(cmake/Install.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
