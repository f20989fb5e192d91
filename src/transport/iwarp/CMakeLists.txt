vb_layer(iwarp USES vb_device vb_capture vb_iwarp_proto)
