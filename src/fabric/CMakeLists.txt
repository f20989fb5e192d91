vb_layer(fabric USES vb_util)
