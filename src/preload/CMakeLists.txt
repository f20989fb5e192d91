vb_layer(preload OBJECT USES vb_verbs ${CMAKE_DL_LIBS})

add_library(verbena-preload SHARED)
target_link_libraries(verbena-preload PRIVATE vb_preload vb_verbs)
vb_optimise_together(verbena-preload)

set(versions ${CMAKE_CURRENT_SOURCE_DIR}/versions.map)
# nodelete: a program may dlclose what it takes for libibverbs while our thread runs.
target_link_options(verbena-preload PRIVATE
  LINKER:--version-script=${versions} LINKER:-z,nodelete LINKER:--as-needed LINKER:-Bsymbolic-functions)
set_target_properties(verbena-preload PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${versions})

# Verbena's own uses of these go straight to libc, through libc.c. The hooks stay out of link-time
# optimisation, which would bind those uses to them before the linker could step in.
set(descriptor_calls
  socket socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt
  setsockopt send sendto sendmsg sendmmsg recv recvfrom recvmsg recvmmsg
  read readv pread preadv preadv2 write writev pwrite pwritev pwritev2 sendfile splice
  __read_chk __pread_chk __recv_chk __recvfrom_chk __poll_chk __ppoll_chk
  poll ppoll select pselect epoll_create1 epoll_ctl epoll_wait epoll_pwait
  eventfd eventfd_read eventfd_write timerfd_create timerfd_settime memfd_create pipe pipe2
  close dup dup2 dup3 fcntl ioctl flock lseek ftruncate fallocate posix_fallocate fsync fdatasync
  getdents64 inotify_init1)
set(path_calls open openat __open_2 __openat_2 fopen fclose opendir closedir stat lstat fstat fstatat
  access readlink mkdir mkdirat unlink unlinkat rename renameat)
string(JOIN ") VB_CALL(" calls ${descriptor_calls} ${path_calls})
set_source_files_properties(libc.c PROPERTIES COMPILE_DEFINITIONS "VB_LIBC_CALLS=VB_CALL(${calls})")
list(TRANSFORM descriptor_calls PREPEND LINKER:--wrap=)
list(TRANSFORM path_calls PREPEND LINKER:--wrap=)
target_link_options(verbena-preload PRIVATE ${descriptor_calls} ${path_calls} LINKER:--wrap=syscall)

# The command too may run under other libraries. It sees the devices' files through our hooks.
add_library(vb_libc STATIC libc.c next.c)
target_include_directories(vb_libc PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/headers)
target_link_libraries(vb_libc PUBLIC vb_util ${CMAKE_DL_LIBS})
target_link_libraries(verbena PRIVATE vb_libc)
target_link_options(verbena PRIVATE ${descriptor_calls})

# dlopen must pass other names on with a tail call in every kind of build.
set_source_files_properties(dlopen.c PROPERTIES
  COMPILE_OPTIONS "-O2;-foptimize-sibling-calls;-fno-sanitize=all")

# The library's own calls of these must reach the allocator or sanitizer that the program's do,
# which may stand before our hooks.
foreach(name free realloc mmap munmap)
  target_link_options(verbena-preload PRIVATE LINKER:--export-dynamic-symbol=${name})
endforeach()

# These sanitizers replace glibc's allocator, and call free before instrumented code can run.
if(VERBENA_SANITIZE MATCHES "address|thread")
  set_source_files_properties(heap.c PROPERTIES HEADER_FILE_ONLY ON)
endif()
