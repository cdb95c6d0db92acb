pkg_check_modules(PROFILE_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL
                  libxxhash libprotobuf-c libdeflate jansson)
unspool_layer(layer_target unspool_static PkgConfig::GLIB PkgConfig::PROFILE_LIBRARIES m)

set(generated ${CMAKE_CURRENT_BINARY_DIR})

find_program(PROTOC_C protoc-c REQUIRED)
add_custom_command(OUTPUT pprof.pb-c.c pprof.pb-c.h
                   COMMAND ${PROTOC_C} --c_out=${generated} pprof.proto
                   WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/formats/pprof
                   DEPENDS formats/pprof/pprof.proto VERBATIM)
target_sources(layer_profile PRIVATE ${generated}/pprof.pb-c.c)
target_include_directories(layer_profile SYSTEM PRIVATE ${generated})

file(GLOB viewer_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/viewer/*)
add_custom_command(OUTPUT page.html svg.js
                   COMMAND ${CMAKE_COMMAND} -P ${PROJECT_SOURCE_DIR}/viewer/bundle.cmake
                   DEPENDS ${viewer_files}
                   COMMENT "Bundling the viewer" VERBATIM)
set_source_files_properties(formats/html.c formats/svg.c PROPERTIES
                            OBJECT_DEPENDS "${generated}/page.html;${generated}/svg.js"
                            COMPILE_DEFINITIONS VIEWER_BUNDLES="${generated}")
