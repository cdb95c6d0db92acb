unspool_layer(layer_dump)
