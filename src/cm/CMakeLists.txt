vb_layer(cm vb_util)
