vb_layer(iwarp USES vb_transport vb_capture vb_iwarp_proto)
