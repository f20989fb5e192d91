/*
 * epoll for carried sockets, which the kernel cannot watch. They are kept in a list beside the
 * kernel's sets, and polled together with those. EPOLLET acts as if it were not given. Waiters read
 * the list, and it changes only while they are excluded (carried.h).
 */
#pragma once

/* Drops what the list says of `fd`, as a member or as a set. For a descriptor that is closing. */
void vb_epoll_forget(int fd);
