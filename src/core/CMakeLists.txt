vb_layer(core USES vb_util)
vb_optimise_together(vb_core)
