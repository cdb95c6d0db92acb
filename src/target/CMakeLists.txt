unspool_layer(layer_symbols PkgConfig::GLIB)
