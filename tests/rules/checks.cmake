add_test_program(rules/readelf_check.c PkgConfig::GLIB)
add_test_program(rules/sframe_check.c PkgConfig::GLIB)
