pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET GLOBAL libzstd)
unspool_layer(layer_symbols PkgConfig::GLIB PkgConfig::ZSTD)
include(syscalls/tables.cmake)
# The runtimes plug into this layer, and use it.
target_link_libraries(layer_target PUBLIC layer_runtimes)
