/*
 * untidy_steps STEP...: does what daemons do, in the order given, and prints "done". A step that
 * fails ends it with status 1 and no word, so that only the library's own line is seen.
 */
#include <dirent.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NOBODY 65534
#define OWN_FILES 32

static struct ibv_device **devices;
static struct ibv_context *context;
static int own_files;

static bool list(void)
{
	devices = ibv_get_device_list(NULL);
	return devices && *devices && ibv_get_device_guid(*devices);
}

/* As librdmacm does it, which opens each. */
static bool list_by_cm(void)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);

	context = contexts ? *contexts : NULL;
	return context;
}

static bool read_files(void)
{
	DIR *folder = opendir("/sys/class/infiniband");
	FILE *file = folder ? fopen("/sys/class/infiniband/verbena0/ports/1/state", "r") : NULL;
	char state[16] = "";
	bool active = file && fgets(state, sizeof(state), file) && strstr(state, "ACTIVE");

	if (file)
		fclose(file);
	if (folder)
		closedir(folder);
	return active;
}

static bool become_nobody(void)
{
	return setgid(NOBODY) == 0 && setuid(NOBODY) == 0;
}

static bool daemonize(void)
{
	return daemon(false, true) == 0;
}

/* The numbers are then taken by files of the program's own, which must stay untouched. */
static bool close_all(void)
{
	closefrom(STDERR_FILENO + 1);
	for (own_files = 0; own_files < OWN_FILES; own_files++)
		if (open("/dev/zero", O_RDWR) < 0)
			return false;
	return true;
}

static bool own_files_are_intact(void)
{
	struct stat zero, own;

	stat("/dev/zero", &zero);
	for (int i = 0; i < own_files; i++)
		if (fstat(STDERR_FILENO + 1 + i, &own) < 0 || own.st_ino != zero.st_ino)
			return false;
	return true;
}

static bool leave_directory(void)
{
	return chdir("/") == 0;
}

static bool open_device(void)
{
	context = ibv_open_device(*devices);
	return context;
}

static bool connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = qp->qp_num,
				    .timeout = 18,
				    .retry_cnt = 7,
				    .ah_attr = {
					    .is_global = 1, .port_num = 1, .grh.hop_limit = 1 } };
	const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
			IBV_QP_MAX_QP_RD_ATOMIC,
	};

	if (ibv_query_gid(context, 1, 0, &attr.ah_attr.grh.dgid))
		return false;
	for (int i = 0; i < 3; i++, attr.qp_state++)
		if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[i]))
			return false;
	return true;
}

static bool copy_by_rdma(struct ibv_qp *qp, struct ibv_mr *mr)
{
	char *bytes = mr->addr;
	struct ibv_sge sge = { (uintptr_t)bytes, 8, mr->lkey };
	struct ibv_send_wr *bad, request = { .sg_list = &sge,
					     .num_sge = 1,
					     .opcode = IBV_WR_RDMA_WRITE,
					     .send_flags = IBV_SEND_SIGNALED,
					     .wr.rdma = { (uintptr_t)bytes + 8, mr->rkey } };
	struct ibv_wc completion;
	int count;

	if (ibv_post_send(qp, &request, &bad))
		return false;
	while (!(count = ibv_poll_cq(qp->send_cq, 1, &completion)))
		usleep(100);
	return count == 1 && completion.status == IBV_WC_SUCCESS && strcmp(bytes, bytes + 8) == 0;
}

static bool transfer(void)
{
	char bytes[16] = "message";
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = pd ? ibv_create_cq(context, 4, NULL, NULL, 0) : NULL;
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *qp = cq ? ibv_create_qp(pd, &attr) : NULL;
	struct ibv_mr *mr = qp ? ibv_reg_mr(pd, bytes, sizeof(bytes),
					    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
			       : NULL;

	return mr && connect_to_itself(qp) && copy_by_rdma(qp, mr) && !ibv_destroy_qp(qp) &&
	       !ibv_dereg_mr(mr) && !ibv_destroy_cq(cq) && !ibv_dealloc_pd(pd);
}

static bool close_device(void)
{
	return ibv_close_device(context) == 0;
}

static bool listen_by_cm(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct sockaddr_in any = { .sin_family = AF_INET };
	struct rdma_cm_id *id;
	bool listened;

	if (!channel || rdma_create_id(channel, &id, NULL, RDMA_PS_TCP))
		return false;
	listened = !rdma_bind_addr(id, (struct sockaddr *)&any) && !rdma_listen(id, 1);
	rdma_destroy_id(id);
	rdma_destroy_event_channel(channel);
	return listened;
}

static const struct step {
	const char *name;
	bool (*run)(void);
} steps[] = {
	{ "list", list },
	{ "cm-list", list_by_cm },
	{ "files", read_files },
	{ "setuid", become_nobody },
	{ "daemonize", daemonize },
	{ "close-all", close_all },
	{ "chdir", leave_directory },
	{ "open", open_device },
	{ "transfer", transfer },
	{ "close", close_device },
	{ "listen", listen_by_cm },
	{ NULL, NULL },
};

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		const struct step *step = steps;

		while (step->name && strcmp(step->name, argv[i]) != 0)
			step++;
		if (!step->name || !step->run())
			_exit(1);
	}
	puts(own_files_are_intact() ? "done" : "one of the program's own files was closed");
	fflush(stdout);
	_exit(0);
}
