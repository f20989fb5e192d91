vb_layer(core vb_util)
vb_optimise_together(vb_core)
