/*
 * refuse GROUP[,GROUP...] COMMAND [ARG...]: becomes COMMAND with some system calls failing with
 * EPERM, as under a container's seccomp profile. The groups are cross-copy, io_uring and ptrace.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int refuse(unsigned number)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(code[0]), code };

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static int refuse_group(const char *group)
{
	if (strcmp(group, "cross-copy") == 0)
		return refuse(SYS_process_vm_readv) || refuse(SYS_process_vm_writev);
	if (strcmp(group, "io_uring") == 0)
		return refuse(SYS_io_uring_setup);
	if (strcmp(group, "ptrace") == 0)
		return refuse(SYS_ptrace);
	errno = EINVAL;
	return -1;
}

int main(int argc, char **argv)
{
	if (argc < 3) {
		fprintf(stderr, "usage: refuse GROUP[,GROUP...] COMMAND [ARG...]\n");
		return 2;
	}
	for (char *group = strtok(argv[1], ","); group; group = strtok(NULL, ",")) {
		if (refuse_group(group)) {
			fprintf(stderr, "refuse: %s: %s\n", group, strerror(errno));
			return 125;
		}
	}
	execvp(argv[2], argv + 2);
	perror(argv[2]);
	return 127;
}
