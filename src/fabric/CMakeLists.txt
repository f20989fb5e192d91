vb_layer(fabric vb_util)
