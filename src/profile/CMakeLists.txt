pkg_check_modules(PROFILE_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
unspool_layer(unspool_static PkgConfig::GLIB PkgConfig::PROFILE_LIBRARIES m)
