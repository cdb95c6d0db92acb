unspool_layer(unspool_static PkgConfig::GLIB)
