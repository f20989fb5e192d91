vb_layer(shm vb_control vb_core)
