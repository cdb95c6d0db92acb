pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET GLOBAL libzstd)
unspool_layer(layer_symbols PkgConfig::GLIB PkgConfig::ZSTD)
include(syscalls/tables.cmake)
