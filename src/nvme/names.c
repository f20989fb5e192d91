#include "nvme/names.h"

#include "util/log.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <uuid/uuid.h>

bool vb_nvme_endpoint_set(struct vb_nvme_endpoint *endpoint, const struct sockaddr *from)
{
	memset(endpoint, 0, sizeof(*endpoint));
	if (!vb_addr_from_socket(&endpoint->addr, &endpoint->port, from))
		return false;
	memcpy(&endpoint->socket, from,
	       from->sa_family == AF_INET ? sizeof(struct sockaddr_in)
					  : sizeof(struct sockaddr_in6));
	snprintf(endpoint->text, sizeof(endpoint->text),
		 vb_addr_is_ipv4(&endpoint->addr) ? "%s:%u" : "[%s]:%u",
		 vb_addr_format(&endpoint->addr).text, endpoint->port);
	return true;
}

/* Cuts `text` in place. Returns the host, or NULL if the brackets are wrong. */
static char *split_port(char *text, const char **port)
{
	char *colon = strchr(text, ':');

	if (text[0] == '[') {
		char *end = strchr(text, ']');

		if (!end || (end[1] != '\0' && end[1] != ':'))
			return NULL;
		if (end[1] == ':')
			*port = end + 2;
		*end = '\0';
		return text + 1;
	}
	if (colon && colon == strrchr(text, ':')) {
		*colon = '\0';
		*port = colon + 1;
	}
	return text;
}

static bool port_valid(const char *port)
{
	unsigned long number = strtoul(port, NULL, 10);

	return port[strspn(port, "0123456789")] == '\0' && number >= 1 && number <= UINT16_MAX;
}

int vb_nvme_endpoint_parse(struct vb_nvme_endpoint *endpoint, const char *text)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	char copy[NI_MAXHOST], default_port[8];
	const char *port = default_port, *host;
	struct addrinfo *found, *chosen;
	int err;

	snprintf(default_port, sizeof(default_port), "%u", VB_NVME_PORT);
	snprintf(copy, sizeof(copy), "%s", text);
	host = split_port(copy, &port);
	if (!host || !host[0] || !port_valid(port)) {
		vb_warn("'%s' is not ADDRESS, ADDRESS:PORT or [IPV6]:PORT with a port from 1 to "
			"65535",
			text);
		return -EINVAL;
	}
	/* The resolver would take 4421 for the address 0.0.17.69. */
	if (port_valid(host)) {
		vb_warn("'%s' is a port without an address; write ADDRESS:PORT, such as "
			"127.0.0.1:%s",
			host, host);
		return -EINVAL;
	}
	err = getaddrinfo(host, port, &hints, &found);
	if (err) {
		vb_warn("cannot resolve '%s': %s", host, gai_strerror(err));
		return -ENXIO;
	}
	/* IPv4 first, so that "localhost" finds a target that listens where it does by default. */
	for (chosen = found; chosen->ai_family != AF_INET && chosen->ai_next;)
		chosen = chosen->ai_next;
	err = vb_nvme_endpoint_set(endpoint, chosen->ai_addr) ? 0 : EAFNOSUPPORT;
	freeaddrinfo(found);
	return err ? vb_fail(err, "cannot use '%s'", host) : 0;
}

int vb_nvme_endpoints_parse(struct vb_nvme_endpoint endpoints[VB_NVME_MAX_PATHS], const char *text)
{
	for (int count = 0; count < VB_NVME_MAX_PATHS; text++) {
		char one[NI_MAXHOST];
		int length, err;

		text += strspn(text, " ");
		length = (int)strcspn(text, ",");
		snprintf(one, sizeof(one), "%.*s", length, text);
		err = vb_nvme_endpoint_parse(&endpoints[count], one);
		if (err)
			return err;
		for (int i = 0; i < count; i++) {
			if (vb_nvme_endpoint_equal(&endpoints[i], &endpoints[count])) {
				vb_warn("%s is given twice", endpoints[i].text);
				return -EINVAL;
			}
		}
		count++;
		text += length;
		if (!*text)
			return count;
	}
	vb_warn("there can be at most %d addresses", VB_NVME_MAX_PATHS);
	return -EINVAL;
}

const char *vb_nvme_cm_status_text(unsigned status)
{
	static const char *const reasons[] = {
		[VB_NVME_CM_INVALID_LENGTH] = "invalid private data length",
		[VB_NVME_CM_INVALID_FORMAT] = "invalid record format",
		[VB_NVME_CM_INVALID_QID] = "invalid queue ID",
		[VB_NVME_CM_INVALID_SEND_SIZE] = "invalid send queue size",
		[VB_NVME_CM_INVALID_RECEIVE_SIZE] = "invalid receive queue size",
		[VB_NVME_CM_NO_RESOURCES] = "no resources",
		[VB_NVME_CM_INVALID_IRD] = "invalid IRD",
		[VB_NVME_CM_INVALID_ORD] = "invalid ORD",
		[VB_NVME_CM_INVALID_CONTROLLER] = "invalid controller ID",
	};

	return status < VB_LEN(reasons) ? reasons[status] : NULL;
}

const char *vb_nvme_ana_state_name(unsigned state)
{
	static const char *const names[] = {
		[NVME_ANA_STATE_OPTIMIZED] = "optimized",
		[NVME_ANA_STATE_NONOPTIMIZED] = "non-optimized",
		[NVME_ANA_STATE_INACCESSIBLE] = "inaccessible",
		[NVME_ANA_STATE_PERSISTENT_LOSS] = "persistent-loss",
		[NVME_ANA_STATE_CHANGE] = "change",
	};

	return state < VB_LEN(names) ? names[state] : NULL;
}

static bool is_control(char c)
{
	return (unsigned char)c < ' ' || c == 0x7f;
}

bool vb_nvme_nqn_valid(const char *nqn)
{
	size_t length = strnlen(nqn, VB_NVME_MAX_NQN + 1);

	if (length == 0 || length > VB_NVME_MAX_NQN)
		return false;
	while (length--) {
		if (is_control(nqn[length]))
			return false;
	}
	return true;
}

int vb_nvme_nqn_check(const char *nqn, const char *role)
{
	if (vb_nvme_nqn_valid(nqn))
		return 0;
	vb_warn("the %s is no NQN: one has 1 to %d printable bytes, and usually reads like "
		"nqn.2026-01.com.example:name",
		role, VB_NVME_MAX_NQN);
	return -EINVAL;
}

static bool read_first_word(const char *path, char *word, int size)
{
	FILE *file = fopen(path, "re");

	if (!file)
		return false;
	if (!fgets(word, size, file))
		word[0] = '\0';
	fclose(file);
	word[strcspn(word, " \t\r\n")] = '\0';
	return word[0] != '\0';
}

struct vb_nvme_uuid vb_nvme_uuid_derive(const char *kind, const char *scope, const char *name)
{
	/* 6f1c0b52-93d4-4e7a-b1a8-5c2e7d940f36 */
	static const uuid_t verbena = { 0x6f, 0x1c, 0x0b, 0x52, 0x93, 0xd4, 0x4e, 0x7a,
					0xb1, 0xa8, 0x5c, 0x2e, 0x7d, 0x94, 0x0f, 0x36 };
	char machine[HOST_NAME_MAX + 1] = "", text[PATH_MAX + 2 * NVME_NQN_LENGTH];
	struct vb_nvme_uuid uuid;

	if (!scope && !read_first_word("/etc/machine-id", machine, sizeof(machine)))
		gethostname(machine, sizeof(machine) - 1);
	snprintf(text, sizeof(text), "%s\n%s\n%s", kind, scope ? scope : machine, name);
	uuid_generate_sha1(uuid.bytes, verbena, text, strlen(text));
	return uuid;
}

void vb_nvme_nqn_from_uuid(char nqn[NVME_NQN_LENGTH], const struct vb_nvme_uuid *uuid)
{
	char text[UUID_STR_LEN];

	uuid_unparse_lower(uuid->bytes, text);
	snprintf(nqn, NVME_NQN_LENGTH, "nqn.2014-08.org.nvmexpress:uuid:%s", text);
}

void vb_nvme_default_host_nqn(char nqn[NVME_NQN_LENGTH])
{
	struct vb_nvme_uuid uuid;

	if (read_first_word("/etc/nvme/hostnqn", nqn, NVME_NQN_LENGTH) && vb_nvme_nqn_valid(nqn))
		return;
	uuid = vb_nvme_uuid_derive("host", NULL, "");
	vb_nvme_nqn_from_uuid(nqn, &uuid);
}

void vb_nvme_pad(char *field, size_t size, const char *text)
{
	memset(field, ' ', size);
	memcpy(field, text, strnlen(text, size));
}

void vb_nvme_unpad(char *text, const char *field, size_t size)
{
	size_t length = strnlen(field, size);

	while (length && field[length - 1] == ' ')
		length--;
	text[length] = '\0';
	while (length--)
		text[length] = is_control(field[length]) ? '?' : field[length];
}
