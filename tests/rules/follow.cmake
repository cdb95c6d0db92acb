add_test_program(rules/follow_check.c PkgConfig::GLIB)
