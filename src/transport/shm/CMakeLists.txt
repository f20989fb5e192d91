vb_layer(shm USES vb_transport vb_memory)
vb_optimise_together(vb_shm)
