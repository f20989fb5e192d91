vb_layer(iwarp vb_core isal)
