#include "capture/capture.h"

#include "transport/roce/proto/icrc.h"
#include "util/bytes.h"
#include "util/log.h"
#include "util/memfd.h"
#include "util/random.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define MAGIC_NANOSECONDS 0xa1b23c4d
#define LINKTYPE_RAW 101
#define SNAP_LENGTH 65535
#define MOST_TCP_BYTES 65000
#define UDP_BYTES 8
#define TCP_BYTES 20

/* Both are in the writer's byte order. */
struct file_header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t reserved[2], snap_length, link_type;
};

struct record_header {
	uint32_t seconds, nanoseconds, captured, length;
};

struct vb_capture {
	int fd;
	bool failed;
	uint64_t size_limit; /* past which a write would kill the process */
	char path[];
};

/* Locks on single bytes, which stand for what is being done and guard no data. */
static int lock_byte(int fd, int command, short type, off_t offset)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1 };

	return fcntl(fd, command, &lock) < 0 ? -1 : lock.l_type;
}

static int write_or_check_header(int fd, const char *path)
{
	static const struct file_header ours = {
		MAGIC_NANOSECONDS, 2, 4, { 0 }, SNAP_LENGTH, LINKTYPE_RAW,
	};
	struct file_header found;
	ssize_t length = pread(fd, &found, sizeof(found), 0);

	if (length == 0 && write(fd, &ours, sizeof(ours)) == sizeof(ours))
		return 0;
	if (length <= 0)
		return vb_fail(errno, "cannot write the capture %s", path);
	if (length != sizeof(found) || memcmp(&found, &ours, sizeof(ours)) != 0) {
		vb_warn("%s is not a capture that Verbena can add to: remove it, or name another "
			"file",
			path);
		return -EEXIST;
	}
	return 0;
}

int vb_capture_open(struct vb_capture **result, const char *path)
{
	size_t path_size = strlen(path) + 1;
	struct vb_capture *capture = calloc(1, sizeof(*capture) + path_size);
	int err;

	if (!capture)
		return -ENOMEM;
	memcpy(capture->path, path, path_size);
	capture->size_limit = vb_memfd_size_allowed(UINT64_MAX);
	capture->fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
	if (capture->fd < 0) {
		err = vb_fail(errno, "cannot open the capture %s", path);
		free(capture);
		return err;
	}
	lock_byte(capture->fd, F_OFD_SETLKW, F_WRLCK, 0);
	err = write_or_check_header(capture->fd, path);
	lock_byte(capture->fd, F_OFD_SETLK, F_UNLCK, 0);
	if (err)
		vb_capture_close(capture);
	else
		*result = capture;
	return err;
}

void vb_capture_close(struct vb_capture *capture)
{
	if (capture)
		close(capture->fd);
	free(capture);
}

static off_t claim_offset(const struct vb_addr *source, uint16_t port)
{
	uint64_t hash =
		vb_mix64(vb_mix64(vb_get_be64(source->bytes)) ^ vb_get_be64(source->bytes + 8));

	return (off_t)(vb_mix64(hash ^ port) >> 2 | 1);
}

void vb_capture_claim(struct vb_capture *capture, const struct vb_addr *source, uint16_t port)
{
	lock_byte(capture->fd, F_OFD_SETLK, F_RDLCK, claim_offset(source, port));
}

/* Asked as for a process's lock, the kernel reports our own claims as well as others'. */
bool vb_capture_is_claimed(struct vb_capture *capture, const struct vb_addr *source, uint16_t port)
{
	return lock_byte(capture->fd, F_GETLK, F_WRLCK, claim_offset(source, port)) == F_RDLCK;
}

static uint16_t header_checksum(const uint8_t *ip)
{
	uint32_t sum = 0;

	for (int i = 0; i < 20; i += 2)
		sum += vb_get_be16(ip + i);
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

/* `ip` is zeroed. Returns the header's length. */
static size_t write_ip(uint8_t *ip, const struct vb_flow *flow, uint8_t protocol, uint16_t id,
		       size_t length)
{
	if (!vb_addr_is_ipv4(&flow->dest)) {
		vb_put_be32(ip,
			    6u << 28 | flow->traffic_class << 20 | (flow->flow_label & 0xfffff));
		vb_put_be16(ip + 4, length);
		ip[6] = protocol;
		ip[7] = flow->hop_limit;
		memcpy(ip + 8, flow->source.bytes, 16);
		memcpy(ip + 24, flow->dest.bytes, 16);
		return 40;
	}
	ip[0] = 0x45;
	ip[1] = flow->traffic_class;
	vb_put_be16(ip + 2, 20 + length);
	vb_put_be16(ip + 4, id);
	ip[6] = 0x40; /* don't fragment */
	ip[8] = flow->hop_limit;
	ip[9] = protocol;
	memcpy(ip + 12, flow->source.bytes + 12, 4);
	memcpy(ip + 16, flow->dest.bytes + 12, 4);
	vb_put_be16(ip + 10, header_checksum(ip));
	return 20;
}

static bool has_room(const struct vb_capture *capture, size_t length)
{
	struct stat status;

	errno = EFBIG;
	/* The margin is for what other processes add meanwhile. */
	return capture->size_limit > INT64_MAX / 2 ||
	       (fstat(capture->fd, &status) == 0 &&
		status.st_size + length + UINT64_C(4) * SNAP_LENGTH < capture->size_limit);
}

/* One write to a file that is open for appending, so that no other process's comes between. */
static void append(struct vb_capture *capture, struct iovec headers, struct iovec payload)
{
	size_t length = headers.iov_len + payload.iov_len;
	struct record_header record = { .captured = length, .length = length };
	struct iovec parts[] = { { &record, sizeof(record) }, headers, payload };
	struct timespec now;

	if (capture->failed)
		return;
	clock_gettime(CLOCK_REALTIME, &now);
	record.seconds = now.tv_sec;
	record.nanoseconds = now.tv_nsec;
	length += sizeof(record);
	if (has_room(capture, length)) {
		errno = ENOSPC; /* for a write that is cut short */
		if (writev(capture->fd, parts, VB_LEN(parts)) == (ssize_t)length)
			return;
	}
	capture->failed = true;
	vb_fail(errno, "the capture %s ends here", capture->path);
}

void vb_capture_roce(struct vb_capture *capture, const struct vb_packet *packet)
{
	int id = packet->ip_id_guessed ? vb_icrc_check(packet) : packet->ip_id;
	size_t length = UDP_BYTES + packet->length;
	uint8_t headers[40 + UDP_BYTES] = { 0 };
	uint8_t *udp =
		headers + write_ip(headers, &packet->flow, IPPROTO_UDP, VB_MAX(id, 0), length);

	vb_put_be16(udp, packet->flow.source_port);
	vb_put_be16(udp + 2, VB_ROCE_PORT);
	vb_put_be16(udp + 4, length);
	append(capture, (struct iovec){ headers, udp + UDP_BYTES - headers },
	       (struct iovec){ (void *)packet->bytes, packet->length });
}

void vb_capture_tcp(struct vb_capture *capture, const struct vb_tcp_segment *segment)
{
	struct vb_flow flow = { .source = segment->source, .dest = segment->dest, .hop_limit = 64 };
	size_t done = 0;

	do {
		size_t length = VB_MIN(segment->length - done, MOST_TCP_BYTES);
		uint8_t headers[40 + TCP_BYTES] = { 0 };
		uint8_t *tcp =
			headers + write_ip(headers, &flow, IPPROTO_TCP, 0, TCP_BYTES + length);

		vb_put_be16(tcp, segment->source_port);
		vb_put_be16(tcp + 2, segment->dest_port);
		vb_put_be32(tcp + 4, segment->sequence + done);
		vb_put_be32(tcp + 8, segment->acknowledged);
		tcp[12] = TCP_BYTES / 4 << 4;
		tcp[13] = segment->flags;
		vb_put_be16(tcp + 14, UINT16_MAX); /* the window */
		append(capture, (struct iovec){ headers, tcp + TCP_BYTES - headers },
		       (struct iovec){ length ? (char *)segment->bytes + done : NULL, length });
		done += length;
	} while (done < segment->length);
}
