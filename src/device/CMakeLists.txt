vb_layer(device vb_shm vb_net vb_roce vb_iwarp vb_fabric vb_control)
