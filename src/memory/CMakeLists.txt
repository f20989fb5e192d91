vb_layer(memory USES vb_ipc)
vb_optimise_together(vb_memory)
