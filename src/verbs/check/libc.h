/* What the checker must hear from libc: that memory is given up, and that the process ends. */
#pragma once

/* As the library loads, so that our handler is the last to run at exit. */
void vb_libc_watch_exit(void);

/* Without any lock: from now on, calls from all objects that are loaded pass through us. */
void vb_libc_watch_calls(void);

/* A process that has opened the device answers for its own findings from now on. */
void vb_libc_own_process(void);
