# Objects, not an archive: programs call these functions, and nothing of ours need do so.
vb_layer(verbs RECURSE OBJECT USES vb_device vb_findings)
vb_optimise_together(vb_verbs)
