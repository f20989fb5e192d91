vb_layer(ipc USES vb_hub_protocol)
vb_optimise_together(vb_ipc)
