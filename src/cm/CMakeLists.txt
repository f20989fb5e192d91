vb_layer(cm USES vb_util)
