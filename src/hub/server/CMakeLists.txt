vb_layer(hub_server RECURSE USES vb_hub_protocol vb_roce_io vb_cm yaml)
