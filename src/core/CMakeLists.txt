vb_layer(core vb_util)
