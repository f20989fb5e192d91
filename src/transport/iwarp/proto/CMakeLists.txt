vb_layer(iwarp_proto USES vb_core isal)
