/* The device, its port and its tables. */
#include "harness/suite.h"

#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/time.h>

static void list_is_terminated_and_named(void)
{
	int count = -1;
	struct ibv_device **list = ibv_get_device_list(&count);

	require(list && count >= 1);
	assert_null(list[count]);
	assert_string_equal(ibv_get_device_name(list[0]), device->device->name);
	assert_int_not_equal(ibv_get_device_guid(list[0]), 0);
	assert_int_equal(ibv_get_device_guid(list[0]), limits.node_guid);
	assert_int_equal(list[0]->node_type, is_iwarp() ? IBV_NODE_RNIC : IBV_NODE_CA);
	ibv_free_device_list(list);
}

static void extended_query_agrees_with_classic(void)
{
	struct ibv_device_attr_ex attr;

	memset(&attr, 0xff, sizeof(attr));
	assert_ok(ibv_query_device_ex(device, NULL, &attr));
	assert_int_equal(attr.orig_attr.node_guid, limits.node_guid);
	assert_int_equal(attr.orig_attr.max_qp_wr, limits.max_qp_wr);
	assert_int_equal(attr.orig_attr.device_cap_flags, limits.device_cap_flags);
	assert_int_equal(attr.orig_attr.phys_port_cnt, 1);
	assert_int_equal(attr.tm_caps.max_num_tags, 0);
	assert_int_not_equal(limits.vendor_id, 0);
}

static void port_is_active(void)
{
	assert_int_equal(port.state, IBV_PORT_ACTIVE);
	assert_in_range(port.active_mtu, IBV_MTU_1024, port.max_mtu);
	assert_true(port.max_msg_sz >= BUFFER_BYTES);
	assert_int_equal(port.lid != 0, device_kind == IB);
}

static void absent_ports_are_invalid(void)
{
	struct ibv_port_attr attr;

	assert_int_equal(ibv_query_port(device, 0, &attr), EINVAL);
	assert_int_equal(ibv_query_port(device, limits.phys_port_cnt + 1, &attr), EINVAL);
}

static void gid_calls_agree(void)
{
	struct ibv_gid_entry entry, *table = calloc(port.gid_tbl_len, sizeof(*table));
	int index = gid_index();
	union ibv_gid gid;

	require(table);
	assert_ok(ibv_query_gid(device, 1, index, &gid));
	assert_ok(ibv_query_gid_ex(device, 1, index, &entry, 0));
	assert_memory_equal(&entry.gid, &gid, sizeof(gid));
	assert_int_equal(entry.gid_index, index);
	assert_int_equal(entry.port_num, 1);
	assert_int_equal(entry.gid_type,
			 device_kind == ROCE ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB);
	assert_true(ibv_query_gid_table(device, table, port.gid_tbl_len, 0) > index);
	assert_memory_equal(&table[index], &entry, sizeof(entry));
	free(table);
}

static void gid_outside_the_table_is_refused(void)
{
	struct ibv_gid_entry entry;
	union ibv_gid gid;

	assert_int_equal(ibv_query_gid(device, 1, port.gid_tbl_len, &gid), -1);
	assert_int_equal(ibv_query_gid_ex(device, 1, port.gid_tbl_len, &entry, 0), EINVAL);
	assert_int_equal(ibv_query_gid_ex(device, 2, 0, &entry, 0), EINVAL);
	assert_int_equal(ibv_query_gid_ex(device, 1, 0, &entry, 1), EINVAL);
}

static void default_partition_is_first(void)
{
	__be16 pkey = 0;

	assert_ok(ibv_query_pkey(device, 1, 0, &pkey));
	assert_int_equal(be16toh(pkey), 0xffff);
	assert_int_equal(ibv_get_pkey_index(device, 1, pkey), 0);
	assert_int_equal(ibv_query_pkey(device, 1, port.pkey_tbl_len, &pkey), -1);
}

static void closing_one_context_leaves_another(void)
{
	struct ibv_context *second = ibv_open_device(device->device);

	require(second);
	assert_int_not_equal(second->async_fd, device->async_fd);
	open_pair();
	assert_ok(ibv_close_device(second));
	expect_working(here, there);
}

static void async_descriptor_obeys_nonblock(void)
{
	struct ibv_context *context = ibv_open_device(device->device);
	struct ibv_async_event event;

	require(context);
	assert_false(fcntl(context->async_fd, F_GETFL) & O_NONBLOCK);
	assert_false(is_readable(context->async_fd, 0));
	assert_ok(fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
	assert_int_equal(ibv_get_async_event(context, &event), -1);
	assert_int_equal(errno, EAGAIN);
	assert_ok(ibv_close_device(context));
}

static void ignore(int signal)
{
	(void)signal;
}

static void signal_interrupts_waits(void)
{
	struct sigaction action = { .sa_handler = ignore }, before;
	struct itimerval often = { { 0, 5000 }, { 0, 5000 } }, watchdog;
	struct ibv_async_event event;
	int async_errno, channel_errno;
	struct ibv_cq *cq;
	void *context;

	spec.with_channel = true;
	here = open_end(0);
	sigaction(SIGALRM, &action, &before);
	setitimer(ITIMER_REAL, &often, &watchdog);
	async_errno = ibv_get_async_event(device, &event) ? errno : 0;
	channel_errno = ibv_get_cq_event(here->channel, &cq, &context) ? errno : 0;
	setitimer(ITIMER_REAL, &watchdog, NULL);
	sigaction(SIGALRM, &before, NULL);
	assert_int_equal(async_errno, EINTR);
	assert_int_equal(channel_errno, EINTR);
}

static uint64_t read_counter(void)
{
	char path[PATH_MAX], text[32] = "";
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/1/hw_counters/%s",
		 device->device->name, traffic_counter);
	file = fopen(path, "r");
	require(file);
	require(fgets(text, sizeof(text), file));
	fclose(file);
	return strtoull(text, NULL, 10);
}

/* Shows that this run tests the transport that it was meant to. */
static void traffic_takes_the_expected_way(void)
{
	int64_t deadline = now_ms() + PATIENCE_MS;
	uint64_t before = read_counter();

	open_pair();
	perform(here, work_for(here, IBV_WR_RDMA_WRITE, 1 << 20));
	while (read_counter() - before < 1 << 20 && now_ms() < deadline)
		usleep(1000);
	assert_true(read_counter() - before >= 1 << 20);
}

const struct test_case device_cases[] = {
	CASE(list_is_terminated_and_named, 0),
	CASE(extended_query_agrees_with_classic, 0),
	CASE(port_is_active, 0),
	CASE(absent_ports_are_invalid, 0),
	CASE(gid_calls_agree, 0),
	CASE(gid_outside_the_table_is_refused, 0),
	CASE(default_partition_is_first, IBTA),
	CASE(closing_one_context_leaves_another, 0),
	CASE(async_descriptor_obeys_nonblock, 0),
	CASE(signal_interrupts_waits, 0),
	CASE(traffic_takes_the_expected_way, COUNTED),
	{ 0 },
};
