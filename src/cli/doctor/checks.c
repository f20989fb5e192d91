/* Each check tries the thing itself where it can, since settings do not tell the whole story. */
#include "cli/doctor/checks.h"

#include "cli/cluster/probe.h"
#include "cli/command.h"
#include "cli/output.h"
#include "core/map_status.h"
#include "hub/protocol/cm.h"
#include "hub/protocol/rundir.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROCE_PORT 4791
#define WANTED_SOCKET_BUFFER (4 << 20)
#define WANTED_DESCRIPTORS 4096
#define IO_URING_PARAMS_BYTES 120
#define ALLOW_IT(call) "allow " call " in the container's seccomp profile"

VB_PRINTF(2, 3) static void found(struct vb_diagnosis *finding, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(finding->detail, sizeof(finding->detail), format, args);
	va_end(args);
}

static void limited(struct vb_diagnosis *finding, const char *cost, const char *mend)
{
	finding->result = VB_DOCTOR_LIMITED;
	finding->cost = cost;
	finding->mend = mend;
}

static void failed(struct vb_diagnosis *finding, const char *mend)
{
	limited(finding, "no program can use the device", mend);
	finding->result = VB_DOCTOR_FAILED;
}

/* Tries a call in a child, since a seccomp filter may kill its caller. Returns an errno or 0. */
static int try_in_child(long (*attempt)(void))
{
	pid_t child = fork();
	int status;

	if (child == 0)
		_exit(attempt() < 0 ? errno : 0);
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return errno;
	return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

static bool allows(struct vb_diagnosis *finding, const char *call, long (*attempt)(void))
{
	int err = try_in_child(attempt);

	if (err)
		found(finding, "%s is refused: %s", call, strerror(err));
	else
		found(finding, "%s works", call);
	return !err;
}

/* -1 if there is no such setting. */
static long read_setting(const char *path)
{
	FILE *file = fopen(path, "re");
	char text[32];
	long value = file && fgets(text, sizeof(text), file) ? strtol(text, NULL, 10) : -1;

	if (file)
		fclose(file);
	return value;
}

static void check_directory(struct vb_diagnosis *finding, const struct vb_config *config)
{
	int fd = vb_rundir_open(config->dir);

	found(finding, "%s%s", config->dir, fd < 0 ? " cannot be used" : "");
	if (fd < 0)
		failed(finding, "set VERBENA_DIR to a directory that only you can write to");
	else
		close(fd);
}

static void check_device(struct vb_diagnosis *finding, const struct vb_config *config)
{
	struct ibv_device **list = vb_is_preloaded() ? ibv_get_device_list(NULL) : NULL;
	struct ibv_context *context = list && *list ? ibv_open_device(*list) : NULL;
	struct ibv_port_attr port;

	if (!vb_is_preloaded()) {
		found(finding, "the library cannot be preloaded");
		failed(finding, "build or install Verbena again, on a mount that allows programs");
	} else if (!context || ibv_query_port(context, VB_PORT, &port)) {
		found(finding, "%s does not open: %s", vb_config_name(config), strerror(errno));
		failed(finding, "see the message above, or try again with VERBENA_LOG=debug");
	} else {
		found(finding, "%s opens: %s at %s, MTU %u, port %s", vb_config_name(config),
		      vb_kind_name(config->kind), vb_addr_format(&config->address).text,
		      vb_mtu_bytes(port.active_mtu), port.state == IBV_PORT_ACTIVE ? "up" : "down");
		if (port.state != IBV_PORT_ACTIVE)
			limited(finding, "no packet leaves or arrives",
				"bring the interface up with 'ip link set IF up'");
	}
	if (context)
		ibv_close_device(context);
	if (list)
		ibv_free_device_list(list);
}

static long try_memfd(void)
{
	return memfd_create("verbena-doctor", MFD_CLOEXEC);
}

static void check_memfd(struct vb_diagnosis *finding, const struct vb_config *config VB_UNUSED)
{
	if (!allows(finding, "memfd_create", try_memfd))
		limited(finding,
			"shared memory comes from /dev/shm or /tmp, and is bound by their size",
			ALLOW_IT("memfd_create"));
}

static long try_populate(void)
{
	void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return madvise(page, 1, MADV_POPULATE_WRITE);
}

static void check_zero_copy(struct vb_diagnosis *finding, const struct vb_config *config)
{
	const char *cost = "peers on this host make a system call for each access to a region";
	struct rlimit size;

	if (!config->zero_copy) {
		found(finding, "switched off");
		limited(finding, cost, "use --zero-copy auto, or unset VERBENA_ZERO_COPY");
	} else if (getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur != RLIM_INFINITY) {
		found(finding, "files are limited to %s", vb_format_size(size.rlim_cur).text);
		limited(finding, cost, "run 'ulimit -f unlimited'");
	} else if (access("/proc/self/maps", R_OK) < 0) {
		found(finding, "/proc/self/maps cannot be read: %s", strerror(errno));
		limited(finding, cost, "mount /proc");
	} else if (!allows(finding, "MADV_POPULATE_WRITE", try_populate)) {
		limited(finding, cost, "use Linux 5.14 or later");
	} else {
		found(finding, "registered pages can be mapped into peers");
	}
}

/* As a move does it: a process agrees to be traced by its own child. */
static long try_ptrace(void)
{
	int go[2], status;
	pid_t tracer;
	char byte;

	if (pipe(go) < 0 || (tracer = fork()) < 0)
		return -1;
	if (tracer == 0)
		_exit(read(go[0], &byte, 1) == 1 && ptrace(PTRACE_SEIZE, getppid(), 0, 0) == 0
			      ? 0
			      : errno);
	prctl(PR_SET_PTRACER, tracer);
	if (write(go[1], "", 1) < 0 || waitpid(tracer, &status, 0) < 0)
		return -1;
	errno = WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
	return errno ? -1 : 0;
}

static void check_stopping(struct vb_diagnosis *finding, const struct vb_config *config VB_UNUSED)
{
	const char *cost =
		"in a program that has threads, only memory that is shared already is mapped";

	if (!VB_CAN_STOP_THREADS) {
		found(finding, "threads cannot be stopped on this kind of processor");
		limited(finding, cost, "register a memfd, or memory from ibv_alloc_buf");
	} else if (allows(finding, "ptrace", try_ptrace)) {
		found(finding, "hot pages can move while a program has threads");
	} else if (read_setting("/proc/sys/kernel/yama/ptrace_scope") > 1) {
		limited(finding, cost, "'sysctl kernel.yama.ptrace_scope=1'");
	} else {
		limited(finding, cost, ALLOW_IT("ptrace") ", and use no debugger");
	}
}

/* Into the parent: Yama lets a process reach its descendants, and peers are seldom those. */
static long try_cross_copy(void)
{
	static char byte;
	struct iovec place = { &byte, 1 };

	return process_vm_writev(getppid(), &place, 1, &place, 1, 0);
}

static void check_cross_copy(struct vb_diagnosis *finding, const struct vb_config *config VB_UNUSED)
{
	const char *cost =
		"memory that is not mapped is copied twice, by a target that must be running";

	if (allows(finding, "process_vm_writev", try_cross_copy))
		return;
	if (read_setting("/proc/sys/kernel/yama/ptrace_scope") > 0)
		limited(finding, cost,
			"'sysctl kernel.yama.ptrace_scope=0', which lets each user's processes "
			"debug one another");
	else
		limited(finding, cost, ALLOW_IT("process_vm_readv and process_vm_writev"));
}

/* The size that a UDP socket gets when it asks for plenty, without privilege. */
static int granted_buffer(int option)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), size = 1 << 29;
	socklen_t length = sizeof(size);

	if (fd < 0)
		return 0;
	if (setsockopt(fd, SOL_SOCKET, option, &size, length) < 0 ||
	    getsockopt(fd, SOL_SOCKET, option, &size, &length) < 0)
		size = 0;
	close(fd);
	return size / 2; /* Linux doubles it for its own bookkeeping */
}

static void check_buffers(struct vb_diagnosis *finding, const struct vb_config *config VB_UNUSED)
{
	int receive = granted_buffer(SO_RCVBUF), send = granted_buffer(SO_SNDBUF);

	found(finding, "%s to receive, %s to send", vb_format_size((uint64_t)receive).text,
	      vb_format_size((uint64_t)send).text);
	if (VB_MIN(receive, send) < WANTED_SOCKET_BUFFER)
		limited(finding, "fewer packets can be in flight, so less bandwidth between hosts",
			"'sysctl net.core.rmem_max=4194304 net.core.wmem_max=4194304'");
}

static long try_udp_batching(void)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0), size = 1024, on = 1;

	if (fd < 0 || setsockopt(fd, SOL_UDP, UDP_SEGMENT, &size, sizeof(size)) < 0)
		return -1;
	return setsockopt(fd, SOL_UDP, UDP_GRO, &on, sizeof(on));
}

static void check_batching(struct vb_diagnosis *finding, const struct vb_config *config VB_UNUSED)
{
	if (!allows(finding, "UDP_SEGMENT with UDP_GRO", try_udp_batching))
		limited(finding,
			"packets cross the kernel one by one, so less bandwidth between hosts",
			"use Linux 5.0 or later");
}

/* Binding the port to find out could take it from a program that is just starting. */
static bool port_is_taken(const struct vb_addr *address)
{
	bool ipv4 = vb_addr_is_ipv4(address), taken = false;
	FILE *table = fopen(ipv4 ? "/proc/net/udp" : "/proc/net/udp6", "re");
	char line[256], own[48], any[48];
	uint32_t words[4];
	int length = 0;

	if (!table)
		return false;
	memcpy(words, address, sizeof(words));
	for (int i = ipv4 ? 3 : 0; i < 4; i++)
		length += sprintf(own + length, "%s%08X", length ? "" : ": ", words[i]);
	sprintf(own + length, ":%04X ", ROCE_PORT);
	sprintf(any, ": %0*d:%04X ", ipv4 ? 8 : 32, 0, ROCE_PORT);
	while (!taken && fgets(line, sizeof(line), table))
		taken = strstr(line, own) || strstr(line, any);
	fclose(table);
	return taken;
}

static bool hub_has_programs(const struct vb_config *config)
{
	struct vb_process_info processes[VB_SLOTS];
	struct vb_cma_connection *ids = NULL;
	struct vb_hub_client *client;
	bool found_any;

	if (vb_hub_client_visit(&client, config))
		return false;
	found_any = vb_hub_client_processes(client, processes) > 1 ||
		    vb_hub_client_connections(client, &ids) > 0;
	vb_hub_client_close(client);
	free(ids);
	return found_any;
}

static void check_roce_port(struct vb_diagnosis *finding, const struct vb_config *config)
{
	bool taken = port_is_taken(&config->address), ours = taken && hub_has_programs(config);

	found(finding, "UDP port %d of %s is %s", ROCE_PORT, vb_addr_format(&config->address).text,
	      ours    ? "in use, and programs have the device open"
	      : taken ? "taken"
		      : "free");
	if (taken && !ours)
		limited(finding, "RoCE cannot use the wire at this address",
			access("/sys/module/rdma_rxe", F_OK) == 0
				? "unload Linux's own software RoCE with 'modprobe -r rdma_rxe'"
				: "find its owner with 'ss -ulpn', or choose another --address");
}

static long try_io_uring(void)
{
	alignas(8) char parameters[IO_URING_PARAMS_BYTES] = { 0 };

	return syscall(SYS_io_uring_setup, 1, parameters);
}

static void check_io_uring(struct vb_diagnosis *finding, const struct vb_config *config VB_UNUSED)
{
	if (!allows(finding, "io_uring_setup", try_io_uring))
		limited(finding, "'verbena nvme serve' uses plain reads and writes",
			read_setting("/proc/sys/kernel/io_uring_disabled") > 0
				? "'sysctl kernel.io_uring_disabled=0'"
				: ALLOW_IT("the io_uring calls"));
}

static void check_descriptors(struct vb_diagnosis *finding,
			      const struct vb_config *config VB_UNUSED)
{
	struct rlimit files = { 0, 0 };

	getrlimit(RLIMIT_NOFILE, &files);
	found(finding, "%llu for each program, %llu for the hub",
	      (unsigned long long)files.rlim_cur, (unsigned long long)files.rlim_max);
	if (files.rlim_max < WANTED_DESCRIPTORS)
		limited(finding, "the hub can serve fewer processes and connections",
			"raise the hard limit that 'ulimit -Hn' shows to 4096 or more");
}

static void check_processors(struct vb_diagnosis *finding, const struct vb_config *config VB_UNUSED)
{
	cpu_set_t allowed;
	long count = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
			     ? CPU_COUNT(&allowed)
			     : sysconf(_SC_NPROCESSORS_ONLN);

	found(finding, "%ld", count);
	if (count < 2)
		limited(finding,
			"programs that poll take turns, so each reply waits for the scheduler",
			"give the machine or the container two processors");
}

static void check_cluster(struct vb_diagnosis *finding, const struct vb_config *config VB_UNUSED)
{
	const char *remedy, *cause = vb_cluster_probe(&remedy);

	found(finding, "%s", cause ? cause : "a cluster starts");
	if (cause)
		limited(finding, "'verbena cluster' cannot make hosts", remedy);
}

const struct vb_check vb_checks[] = {
	{ "runtime-directory", check_directory },
	{ "device", check_device },
	{ "memfd", check_memfd },
	{ "zero-copy", check_zero_copy },
	{ "stopping-threads", check_stopping },
	{ "cross-process-copy", check_cross_copy },
	{ "socket-buffers", check_buffers },
	{ "udp-batching", check_batching },
	{ "roce-port", check_roce_port },
	{ "io-uring", check_io_uring },
	{ "user-namespaces", check_cluster },
	{ "descriptors", check_descriptors },
	{ "processors", check_processors },
	{ NULL, NULL },
};
