pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
target_link_libraries(unspool PRIVATE PkgConfig::JANSSON)
