vb_layer(nbd USES vb_nvme)
