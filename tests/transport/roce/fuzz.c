/*
 * Feeds a run of packets to RC, UC and UD QPs that have work under way. Each is sealed, and most
 * get a live QP number, PSN and key, since the fuzzer could not guess those.
 */
#include "lib/fuzz.h"
#include "transport/roce/proto/icrc.h"
#include "transport/roce/proto/mad.h"
#include "transport/roce/rig.h"
#include "util/bytes.h"

#include <stdlib.h>

#define MTU 256
#define GUARDED 4096 /* bytes at the start of the memory that the key does not cover */
#define REGION 8192

enum choices {
	WHICH_QP = 0x03,
	LIVE_KEY = 0x04,
	FULL_PAYLOAD = 0x08,
	MARKED = 0x10,
	WAIT = 0x20,
	UNTOUCHED = 0x40,
};

static const uint8_t services[] = { VB_RC, VB_RC, VB_UC, VB_UD };
static struct vb_qp *targets[VB_LEN(services)];
static struct vb_mr window;

static bool lose(const struct vb_packet *packet VB_UNUSED, const struct vb_parsed *parsed VB_UNUSED)
{
	return false;
}

static void set_up(void)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	static const unsigned opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE };
	struct vb_region region = { .length = REGION, .access = 0xf | VB_ACCESS_FLUSH_GLOBAL };
	struct terms terms = usual_terms;
	struct vb_qp *qps[2];

	rig_start((struct setup){ 0 });
	rig.network.filter = lose;
	terms.mtu = IBV_MTU_256;
	terms.psn = VB_PSN_MASK - 2;
	for (size_t i = 0; i < VB_LEN(types); i++) {
		terms.type = types[i];
		rig_connect(qps, terms);
		targets[i] = qps[0];
		rig_post_receive(qps[0], 0, GUARDED, 3 * MTU);
	}
	for (size_t i = 0; i < VB_LEN(opcodes); i++)
		rig_post(
			targets[0],
			(struct work){ .opcode = opcodes[i], .local = GUARDED, .length = 2 * MTU });
	rig_post(targets[0], (struct work){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
					    .local = GUARDED,
					    .length = 8 });
	region.addr = (uintptr_t)rig.hosts[0].memory + GUARDED;
	if (vb_mr_init(&window, &rig.hosts[0].pd, &region))
		abort();
}

static void make_plausible(uint8_t *bytes, uint32_t length, const struct vb_qp *qp, uint8_t choices)
{
	uint8_t *target = bytes + ((bytes[0] & 0x1f) == VB_FLUSH_REQUEST ? 16 : 12);

	bytes[0] = (bytes[0] & 0x1f) | services[choices & WHICH_QP];
	bytes[1] &= 0xf0;
	vb_put_be16(bytes + 2, VB_DEFAULT_PKEY);
	vb_put_be24(bytes + 5, qp->qpn);
	vb_put_be24(bytes + 9, qp->attr.rq_psn + (int8_t)bytes[11] / 16);
	if (!(choices & LIVE_KEY) || length < 32)
		return;
	vb_put_be64(target, vb_get_be16(target) % (2 * REGION));
	vb_put_be32(target + 8, window.key);
	vb_put_be32(target + 12, vb_get_be16(target + 12) % (4 * MTU));
	if (qp->type == IBV_QPT_UD)
		vb_put_be32(target, RIG_QKEY);
}

static void feed(uint8_t choices, const uint8_t *data, uint32_t size)
{
	const struct vb_qp *qp = targets[choices & WHICH_QP];
	uint32_t padded = choices & UNTOUCHED ? size : VB_MAX(vb_align_up(size, 4), 16);
	uint32_t length = padded + (choices & FULL_PAYLOAD ? MTU : 0);
	uint8_t *bytes = malloc(length + !length);
	struct vb_packet packet = {
		.flow = { qp->path.dest, qp->path.source, 0, choices, choices & MARKED ? 3 : 0, 1 },
		.bytes = bytes,
		.length = length,
		.ip_id_guessed = true,
	};
	enum vb_counter fault;

	if (!bytes)
		abort();
	memset(mempcpy(bytes, data, size), 0xee, length - size);
	if (length >= sizeof(struct vb_bth) + VB_ICRC_BYTES) {
		if (!(choices & UNTOUCHED))
			make_plausible(bytes, length, qp, choices);
		vb_icrc_seal(&packet.flow, choices, bytes, length);
	}
	vb_packet_kind(&packet);
	vb_mad_unwrap(&packet, &fault);
	vb_roce_receive_multicast(&rig.hosts[0].roce, &packet, &qp->qpn, 1);
	vb_roce_receive(&rig.hosts[0].roce, &packet, rig.now);
	vb_roce_run(&rig.hosts[0].roce, rig.now);
	free(bytes);
	if (choices & WAIT)
		rig_run_for(VB_MS);
}

/* Each packet is a byte of choices, a byte of length, and its bytes. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const uint8_t zeroes[GUARDED];
	const uint8_t *memory;

	set_up();
	while (size >= 2) {
		uint32_t length = VB_MIN(data[1], size - 2);

		feed(data[0], data + 2, length);
		data += 2 + length;
		size -= 2 + length;
	}
	memory = rig.hosts[0].memory;
	if (memcmp(memory, zeroes, GUARDED) != 0 ||
	    memcmp(memory + GUARDED + REGION, zeroes, GUARDED) != 0)
		abort();
	rig_stop(NULL);
	return 0;
}
