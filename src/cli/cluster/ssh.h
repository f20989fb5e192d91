/* The ssh of a cluster. */
#pragma once

/* What ssh exits with when it is not the command that failed. */
#define VB_EXIT_UNREACHABLE 255

/* Takes OpenSSH's command line. Returns an exit status. */
int vb_ssh_main(int argc, char **argv);
