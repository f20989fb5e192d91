/* Importing, and the end of what has been imported. */
#include "support.h"

#include <fcntl.h>
#include <sys/wait.h>

#define DM_BYTES 8192

/* What an end has besides, on its own node. */
static struct ibv_dm *dm;

static void only_a_context_can_be_imported(void)
{
	int fd = open("/dev/zero", O_RDWR | O_CLOEXEC);

	assert_refused(ibv_import_device(fd), ENODEV);
	assert_ok(close(fd));
	assert_refused(ibv_import_device(fd), EBADF);
}

static void a_context_of_another_host_cannot_be_imported(void)
{
	int status = -1;
	pid_t child = fork();

	if (child == 0) {
		char number[16];

		snprintf(number, sizeof(number), "%d", dup(device->cmd_fd));
		setenv("VERBENA_DIR", "another-host", 1);
		setenv("VB_IMPORT_FD", number, 1);
		execl("/proc/self/exe", "imports", NULL);
		_exit(127);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFEXITED(status));
	assert_int_equal(WEXITSTATUS(status), ENODEV);
}

/* The other process of that case, which has not called ibv_get_device_list. */
__attribute__((constructor)) static void import_if_told(void)
{
	const char *number = getenv("VB_IMPORT_FD");

	if (number)
		_exit(ibv_import_device((int)strtol(number, NULL, 10)) ? 0 : errno);
}

static void a_handle_names_one_kind_of_object_in_one_context(void)
{
	struct ibv_context *same = ibv_import_device(dup(device->cmd_fd));
	struct ibv_context *other = ibv_open_device(device->device);

	here = open_end(0);
	require(same && other);
	assert_refused(ibv_import_pd(other, here->pd->handle), ENOENT);
	assert_refused(ibv_import_pd(same, here->mr->handle), ENOENT);
	assert_refused(ibv_import_pd(same, 0), ENOENT);
	assert_refused(ibv_import_mr(here->pd, here->pd->handle), ENOENT);
	assert_refused(ibv_import_dm(same, here->pd->handle), ENOENT);
	assert_ok(ibv_close_device(same));
	assert_ok(ibv_close_device(other));
}

static void an_import_does_not_hold_a_pd(void)
{
	struct ibv_context *same = ibv_import_device(dup(device->cmd_fd));
	struct ibv_pd *pd = ibv_alloc_pd(device), *imported;
	uint64_t word;

	require(same && pd);
	imported = ibv_import_pd(same, pd->handle);
	require(imported);
	assert_ok(ibv_dealloc_pd(pd));
	assert_refused(ibv_reg_mr(imported, &word, sizeof(word), 0), EINVAL);
	ibv_unimport_pd(imported);
	assert_ok(ibv_close_device(same));
}

/* Takes all out of the end's PD. */
static int do_vacate(void *object, void *args)
{
	struct end *end = object;
	int err = ibv_destroy_qp(end->qp) || ibv_dereg_mr(end->mr);

	(void)args;
	end->qp = NULL;
	end->mr = NULL;
	return err;
}

static int do_dealloc_pd(void *object, void *args)
{
	struct end *end = object;
	int err = ibv_dealloc_pd(end->pd);

	(void)args;
	if (!err)
		end->pd = NULL;
	return err;
}

static void a_pd_is_busy_while_any_process_uses_it(void)
{
	owner = open_end(1);
	importer = open_importer(2);
	assert_ok(end_call(owner, do_vacate, NULL, 0));
	assert_int_equal(end_call(owner, do_dealloc_pd, NULL, 0), EBUSY);
	assert_ok(end_call(importer, do_vacate, NULL, 0));
	assert_ok(end_call(importer, do_dealloc_pd, NULL, 0));
	assert_int_equal(end_call(owner, do_dealloc_pd, NULL, 0), ENOENT);
	owner->spec.pd_handle = owners.pd;
}

static int do_change_region(void *object, void *args)
{
	struct end *end = object;
	struct ibv_mw_bind bind = { .bind_info = { end->extra_mr, *(uint64_t *)args, 64, 0 } };

	end->mw = ibv_alloc_mw(end->pd, IBV_MW_TYPE_1);
	if (!end->mw || ibv_bind_mw(end->qp, end->mw, &bind) != EOPNOTSUPP)
		return EBADMSG;
	return ibv_rereg_mr(end->extra_mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0) ? errno
											 : 0;
}

static void only_its_owner_changes_a_region_or_binds_to_it(void)
{
	set_up();
	import_region(importer);
	assert_int_equal(on_node(importer, do_change_region, &owner->self.buffer), EOPNOTSUPP);
	unimport_region(importer);
	expect_working(here, importer);
}

static int do_alloc_dm(void *object, void *args)
{
	(void)object;
	dm = ibv_alloc_dm(device, &(struct ibv_alloc_dm_attr){ .length = DM_BYTES });
	if (!dm)
		return errno;
	*(uint32_t *)args = dm->handle;
	return 0;
}

static int do_import_and_register_dm(void *object, void *args)
{
	struct end *end = object;
	uint32_t *handle_then_key = args;

	dm = ibv_import_dm(device, *handle_then_key);
	if (!dm || ibv_memcpy_to_dm(dm, 0, end->buffer, DM_BYTES))
		return errno;
	end->extra_mr = ibv_reg_dm_mr(end->pd, dm, 0, DM_BYTES, ALL_RIGHTS | IBV_ACCESS_ZERO_BASED);
	if (!end->extra_mr)
		return errno;
	*handle_then_key = end->extra_mr->rkey;
	return 0;
}

static int do_read_dm(void *object, void *args)
{
	(void)args;
	return ibv_memcpy_from_dm(((struct end *)object)->buffer, dm, 0, DM_BYTES);
}

static int do_free_dm(void *object, void *args)
{
	(void)object;
	(void)args;
	return ibv_free_dm(dm);
}

static int do_unimport_dm(void *object, void *args)
{
	uint32_t handle = dm->handle;

	(void)object;
	(void)args;
	ibv_unimport_dm(dm);
	return ibv_import_dm(device, handle) ? 0 : errno;
}

static void device_memory_is_the_same_in_both(void)
{
	uint32_t handle_then_key = 0;

	set_up();
	assert_ok(on_node(owner, do_alloc_dm, &handle_then_key));
	fill(importer, 0, DM_BYTES, 1);
	assert_ok(on_node(importer, do_import_and_register_dm, &handle_then_key));
	assert_ok(end_call(owner, do_read_dm, NULL, 0));
	expect_bytes(owner, 0, DM_BYTES, 1);

	here->peer.buffer = 0;
	here->peer.key = handle_then_key;
	fill(here, 0, DM_BYTES, 2);
	perform(here, work_for(here, IBV_WR_RDMA_WRITE, DM_BYTES));
	perform(here, work_for(here, IBV_WR_RDMA_READ, 8));
	assert_ok(end_call(owner, do_read_dm, NULL, 0));
	expect_bytes(owner, 0, DM_BYTES, 2);

	assert_int_equal(end_call(owner, do_free_dm, NULL, 0), EBUSY);
	assert_ok(drop_region(importer));
	assert_ok(end_call(owner, do_free_dm, NULL, 0));
	assert_int_equal(end_call(importer, do_unimport_dm, NULL, 0), ENOENT);
}

static int import_in_child(void)
{
	struct ibv_context *context = ibv_import_device(dup(device->cmd_fd));
	struct ibv_pd *pd = context ? ibv_import_pd(context, here->pd->handle) : NULL;
	struct ibv_mr *mr = pd ? ibv_import_mr(pd, here->extra_mr->handle) : NULL;

	return mr && mr->rkey == here->extra_mr->rkey && ibv_dereg_mr(mr) == 0 ? 0 : 1;
}

static void a_forked_child_imports_from_its_parent(void)
{
	int status = -1;
	pid_t child;

	here = open_end(0);
	add_region(here, (struct region){ .length = 4096, .rights = ALL_RIGHTS });
	child = fork();
	if (child == 0)
		_exit(import_in_child());
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_ok(status);
	assert_int_equal(drop_region(here), ENOENT);
	unimport_region(here);
}

const struct test_case object_cases[] = {
	CASE(only_a_context_can_be_imported, 0),
	CASE(a_context_of_another_host_cannot_be_imported, 0),
	CASE(a_handle_names_one_kind_of_object_in_one_context, 0),
	CASE(an_import_does_not_hold_a_pd, 0),
	CASE(a_pd_is_busy_while_any_process_uses_it, 0),
	CASE(only_its_owner_changes_a_region_or_binds_to_it, 0),
	CASE(device_memory_is_the_same_in_both, 0),
	CASE(a_forked_child_imports_from_its_parent, 0),
	{ 0 },
};
