/* A host's side of one `verbena on`. */
#pragma once

/* Runs the program that the caller asks for, and returns when it has ended. Signals are blocked. */
void vb_session_serve(int socket_fd);
