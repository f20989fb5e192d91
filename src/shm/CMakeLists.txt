vb_layer(shm vb_control vb_core)
vb_optimise_together(vb_shm)
