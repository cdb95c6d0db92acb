add_test_program(arch/decode_check.c PkgConfig::GLIB)
