vb_layer(sim vb_fabric vb_roce vb_core)
