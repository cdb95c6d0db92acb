pkg_check_modules(NCURSES REQUIRED IMPORTED_TARGET GLOBAL ncursesw)
unspool_layer(layer_sources)
target_link_libraries(layer_top PRIVATE PkgConfig::NCURSES)
