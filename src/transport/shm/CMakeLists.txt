vb_layer(shm USES vb_device vb_memory)
vb_optimise_together(vb_shm)
