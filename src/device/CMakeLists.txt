vb_layer(device USES vb_shm vb_roce vb_iwarp vb_memory)
