/* example ADDRESS TEXT: writes TEXT to a target's first block with the host library, and reads it.
 */
#include <stdio.h>
#include <string.h>
#include <verbena/nvme.h>

static int write_then_read(struct vb_nvme_host *host, const char *text)
{
	char *block = vb_nvme_buffer(host);
	struct vb_nvme_io io = { .op = VB_NVME_WRITE_FUA, .nsid = 1, .blocks = 1, .data = block };
	int status;

	snprintf(block, 512, "%s", text);
	status = vb_nvme_execute(host, &io);
	if (status)
		return status;
	memset(block, 0, 512);
	io.op = VB_NVME_READ;
	status = vb_nvme_execute(host, &io);
	if (!status)
		printf("%.511s\n", block);
	return status;
}

int main(int argc, char **argv)
{
	struct vb_nvme_host *host;
	int status;

	if (argc != 3 || vb_nvme_connect(&(struct vb_nvme_options){ .address = argv[1] }, &host))
		return 1;
	status = write_then_read(host, argv[2]);
	if (status > 0)
		fprintf(stderr, "%s\n", vb_nvme_status_text((uint16_t)status));
	vb_nvme_disconnect(host);
	return status != 0;
}
