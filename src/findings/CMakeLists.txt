vb_layer(findings USES vb_util ${CMAKE_DL_LIBS})
# With the unwinder linked in, programs that are not checked load no further library.
target_link_options(vb_findings INTERFACE -static-libgcc)
