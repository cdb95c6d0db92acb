pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET GLOBAL sqlite3)
# Only libcurl's headers: it takes milliseconds to load, so http.c does that when it is needed.
pkg_check_modules(CURL REQUIRED libcurl)
find_package(Threads REQUIRED)

unspool_layer(layer_profile PkgConfig::SQLITE Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(layer_store SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
