vb_layer(ipc USES vb_hub_protocol vb_shm)
vb_optimise_together(vb_ipc)
set_target_properties(vb_device PROPERTIES LINK_INTERFACE_MULTIPLICITY 4)
