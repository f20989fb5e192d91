vb_layer(transport USES vb_ipc)
