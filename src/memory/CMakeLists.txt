vb_layer(memory USES vb_ipc)
vb_optimise_together(vb_memory)

# These run while the program's threads are stopped, perhaps inside a sanitizer: see stop.h.
set(bare -fno-sanitize=all -fno-stack-protector -fno-builtin -fno-lto)
set_source_files_properties(fork_copy.c leave.c maps.c move.c pages.c pins.c proc.c stop.c tracer.c
  PROPERTIES COMPILE_OPTIONS "${bare}")
# This runs in the middle of a system call, which keeps the vector registers.
set_source_files_properties(resume.c PROPERTIES COMPILE_OPTIONS "${bare};-mgeneral-regs-only")
