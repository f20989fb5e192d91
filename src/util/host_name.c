#include "util/host_name.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define EVERY_DEVICE 255

struct vb_addr vb_host_address(unsigned host, unsigned device)
{
	return vb_addr_from_ipv4((uint8_t[]){ 10, 88, (uint8_t)device, (uint8_t)(host + 1) });
}

struct vb_host_name vb_host_name(unsigned host, unsigned device)
{
	struct vb_host_name name;

	snprintf(name.text, sizeof(name.text), device ? "host%u-eth%u" : "host%u", host, device);
	return name;
}

/* Returns what follows `word` and a number of at most `most`, or NULL. */
static const char *take_numbered(const char *text, const char *word, unsigned most, unsigned *value)
{
	size_t length = strlen(word);
	unsigned long number;
	char *end;

	if (strncasecmp(text, word, length) != 0 || !isdigit((unsigned char)text[length]))
		return NULL;
	number = strtoul(text + length, &end, 10);
	*value = (unsigned)number;
	return number <= most ? end : NULL;
}

bool vb_host_name_parse(const char *text, unsigned *host, int *device)
{
	const char *rest = take_numbered(text, "host", VB_MAX_HOSTS - 1, host);
	unsigned number = 0;

	*device = -1;
	if (rest && *rest) {
		rest = take_numbered(rest, "-eth", EVERY_DEVICE - 1, &number);
		*device = (int)number;
	}
	return rest && !*rest;
}

bool vb_host_address_parse(const struct vb_addr *addr, unsigned *host, int *device)
{
	struct vb_addr expected;

	*host = addr->bytes[15] - 1U;
	*device = addr->bytes[14] == EVERY_DEVICE ? -1 : addr->bytes[14];
	expected = vb_host_address(*host, addr->bytes[14]);
	return *host < VB_MAX_HOSTS && vb_addr_equal(addr, &expected);
}

bool vb_host_resolve(struct vb_addr *addr, const char *text)
{
	unsigned host;
	int device;

	if (!vb_host_name_parse(text, &host, &device))
		return vb_addr_parse(addr, text);
	*addr = vb_host_address(host, device < 0 ? EVERY_DEVICE : (unsigned)device);
	return true;
}

bool vb_host_covers(const struct vb_addr *whole, const struct vb_addr *addr)
{
	struct vb_addr widened = *addr;
	unsigned host;
	int device;

	if (whole->bytes[14] == EVERY_DEVICE && vb_host_address_parse(whole, &host, &device))
		widened.bytes[14] = EVERY_DEVICE;
	return vb_addr_equal(whole, &widened);
}

struct vb_addr_text vb_host_format(const struct vb_addr *addr)
{
	struct vb_addr_text out = vb_addr_format(addr);
	unsigned host;
	int device;

	if (vb_host_address_parse(addr, &host, &device) && device < 0)
		snprintf(out.text, sizeof(out.text), "%s", vb_host_name(host, 0).text);
	return out;
}
