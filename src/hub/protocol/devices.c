/* Which devices a program sees: from --devices, --netdev, --address and --name. */
#include "hub/protocol/config.h"

#include "util/log.h"

#include <ctype.h>
#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define invalid(...) (vb_warn(__VA_ARGS__), -EINVAL)

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
/* The byte of 127.x.y.z in which the loopback devices of one host differ. */
#define RAIL_BYTE 13

/* A variable's words, which commas separate. */
struct word_list {
	unsigned count;
	char words[VB_MAX_DEVICES][VB_DEVICE_NAME_BYTES];
};

struct device_lists {
	struct word_list netdevs, addresses, names;
};

static const char *const kind_names[] = { "roce", "ib", "iwarp" };

const char *vb_kind_name(enum vb_kind kind)
{
	return kind_names[kind];
}

bool vb_kind_parse(enum vb_kind *kind, const char *text)
{
	for (size_t i = 0; i < VB_LEN(kind_names); i++)
		if (strcasecmp(text, kind_names[i]) == 0) {
			*kind = (enum vb_kind)i;
			return true;
		}
	return false;
}

bool vb_interface_address(const struct ifaddrs *entry, const char *netdev, struct vb_addr *addr)
{
	size_t length = strlen(netdev);

	/* An address may carry a label such as "eth0:1". */
	if (length && (strcspn(entry->ifa_name, ":") != length ||
		       memcmp(entry->ifa_name, netdev, length) != 0))
		return false;
	return entry->ifa_addr && vb_addr_from_socket(addr, NULL, entry->ifa_addr);
}

int vb_address_rank(const struct vb_addr *addr)
{
	return vb_addr_is_ipv4(addr) ? 3 : vb_addr_is_link_local(addr) ? 1 : 2;
}

static int split(struct word_list *list, const char *option, const char *variable)
{
	const char *whole = getenv(variable), *next = whole && *whole ? whole : NULL;

	for (list->count = 0; next; list->count++) {
		const char *word = next, *end = strchrnul(word, ',');

		next = *end ? end + 1 : NULL;
		while (word < end && isspace((unsigned char)*word))
			word++;
		while (word < end && isspace((unsigned char)end[-1]))
			end--;
		if (list->count == VB_MAX_DEVICES)
			return invalid("--%s (%s): a program has at most %d devices", option,
				       variable, VB_MAX_DEVICES);
		if (word == end || end - word >= VB_DEVICE_NAME_BYTES)
			return invalid("--%s (%s): each entry must have 1 to %d characters, unlike "
				       "one in '%.200s'",
				       option, variable, VB_DEVICE_NAME_BYTES - 1, whole);
		*(char *)mempcpy(list->words[list->count], word, (size_t)(end - word)) = '\0';
	}
	return 0;
}

/* Returns 0 if it is not given. */
static int asked_count(void)
{
	const char *text = getenv("VERBENA_DEVICES");
	char *end;
	long count;

	if (!text || !*text)
		return 0;
	count = strtol(text, &end, 10);
	if (count >= 1 && count <= VB_MAX_DEVICES && !end[strspn(end, " \t\r\n")])
		return (int)count;
	return invalid("--devices (VERBENA_DEVICES) must be a number from 1 to %d, not '%.200s'",
		       VB_MAX_DEVICES, text);
}

static int count_devices(const struct device_lists *lists)
{
	int netdevs = (int)lists->netdevs.count, addresses = (int)lists->addresses.count;
	int listed = VB_MAX(netdevs, addresses), names = (int)lists->names.count;
	int count = asked_count();

	if (count < 0)
		return count;
	if (netdevs > 1 && addresses && addresses != netdevs)
		return invalid("with --netdev given %d times, give --address as often and in the "
			       "same order, or not at all",
			       netdevs);
	if (count && listed > 1 && count != listed)
		return invalid("--devices (VERBENA_DEVICES) is %d, but --netdev and --address "
			       "describe %d devices",
			       count, listed);
	if (!count)
		count = listed ? listed : VB_MAX(names, 1);
	if (names > count)
		return invalid("--name (VERBENA_NAME) has %d names for %d device%s", names, count,
			       count > 1 ? "s" : "");
	return count;
}

static int load_name(struct vb_device_config *device, const struct word_list *names, unsigned index)
{
	const char *name = names->words[index];

	if (index >= names->count) {
		snprintf(device->name, sizeof(device->name), "verbena%u", index);
		return 0;
	}
	if (name[strspn(name, NAME_CHARACTERS)] || !isalnum((unsigned char)*name))
		return invalid("--name (VERBENA_NAME) must start with a letter or a digit, and go "
			       "on with those or '_', '-' and '.', unlike '%s'",
			       name);
	memcpy(device->name, name, strlen(name) + 1);
	return 0;
}

static int load_netdev(struct vb_device_config *device, const char *text)
{
	unsigned index = strlen(text) < IF_NAMESIZE ? if_nametoindex(text) : 0;

	if (index && if_indextoname(index, device->netdev))
		return 0;
	if (errno == EMFILE || errno == ENFILE)
		return vb_fail(errno, "cannot look for the interface '%s'", text);
	return invalid("--netdev (VERBENA_NETDEV): there is no interface '%s'; 'ip link' lists "
		       "them",
		       text);
}

/* Checks the address if it was `given`, and otherwise chooses one. */
static int match_interface(struct vb_device_config *device, bool given)
{
	struct ifaddrs *all;
	int best = 0;

	if (getifaddrs(&all) < 0)
		return vb_fail(errno, "cannot list this host's addresses");
	for (struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		struct vb_addr addr;

		if (!vb_interface_address(entry, device->netdev, &addr))
			continue;
		if (given ? vb_addr_equal(&addr, &device->address)
			  : vb_address_rank(&addr) > best) {
			device->address = addr;
			best = vb_address_rank(&addr);
		}
	}
	freeifaddrs(all);
	device->follows_netdev = !given;
	if (best)
		return 0;
	if (given)
		return invalid("--address (VERBENA_ADDRESS): %s is not an address of %s; "
			       "'ip address' lists them",
			       vb_addr_format(&device->address).text,
			       *device->netdev ? device->netdev : "this host");
	return invalid("--netdev (VERBENA_NETDEV): %s has no IP address; add one with "
		       "'ip address add'",
		       device->netdev);
}

/* `text` is NULL for the default. */
static int load_address(struct vb_device_config *device, const char *text)
{
	struct vb_addr *address = &device->address;

	if (!vb_addr_parse(address, text ? text : "127.0.0.1") || vb_addr_is_any(address) ||
	    vb_addr_is_multicast(address))
		return invalid("--address (VERBENA_ADDRESS) must be a unicast IP address, not '%s'",
			       text);
	/* All of 127/8 is local, though lo lists one address. */
	if (vb_addr_is_loopback(address) && (!*device->netdev || strcmp(device->netdev, "lo") == 0))
		return 0;
	return match_interface(device, text != NULL);
}

/* A device that only --devices or --name asks for. */
static int follow_first(struct vb_device_config *device, const struct vb_device_config *first,
			unsigned index)
{
	if (!vb_addr_is_loopback(&first->address) || !vb_addr_is_ipv4(&first->address))
		return invalid(
			"--devices (VERBENA_DEVICES) makes devices on loopback, and %s is not "
			"in 127.0.0.0/8: repeat --netdev or --address for each device",
			vb_addr_format(&first->address).text);
	device->address = first->address;
	device->address.bytes[RAIL_BYTE] += index;
	return 0;
}

static int load_device(struct vb_config *config, const struct device_lists *lists, unsigned index)
{
	const struct word_list *netdevs = &lists->netdevs, *addresses = &lists->addresses;
	struct vb_device_config *device = &config->devices[index];
	int err = load_name(device, &lists->names, index);

	if (!err && netdevs->count)
		err = load_netdev(device, netdevs->words[index < netdevs->count ? index : 0]);
	if (err)
		return err;
	if (index && index >= VB_MAX(netdevs->count, addresses->count))
		return follow_first(device, config->devices, index);
	return load_address(device, addresses->count ? addresses->words[index] : NULL);
}

static int check_distinct(const struct vb_device_config *devices, unsigned last)
{
	for (unsigned i = 0; i < last; i++) {
		if (strcmp(devices[i].name, devices[last].name) == 0)
			return invalid("--name (VERBENA_NAME): two devices would be called %s",
				       devices[i].name);
		if (vb_addr_equal(&devices[i].address, &devices[last].address))
			return invalid(
				"%s and %s would both have the address %s: give each its own "
				"--netdev or --address",
				devices[i].name, devices[last].name,
				vb_addr_format(&devices[i].address).text);
	}
	return 0;
}

int vb_config_load_devices(struct vb_config *config)
{
	struct device_lists lists;
	int err = split(&lists.netdevs, "netdev", "VERBENA_NETDEV"), count;

	err = err ? err : split(&lists.addresses, "address", "VERBENA_ADDRESS");
	err = err ? err : split(&lists.names, "name", "VERBENA_NAME");
	count = err ? err : count_devices(&lists);
	if (count < 0)
		return count;
	config->device_count = (uint8_t)count;
	for (unsigned i = 0; !err && i < config->device_count; i++) {
		err = load_device(config, &lists, i);
		err = err ? err : check_distinct(config->devices, i);
	}
	vb_config_select(config, 0);
	return err;
}

void vb_config_select(struct vb_config *config, unsigned device)
{
	config->device = (uint8_t)device;
	config->address = config->devices[device].address;
	memcpy(config->netdev, config->devices[device].netdev, IF_NAMESIZE);
}

struct vb_addr vb_config_host(const struct vb_config *config)
{
	const struct vb_addr *first =
		config->device ? &config->devices[0].address : &config->address;
	bool on_loopback = vb_addr_is_loopback(first);

	for (unsigned i = 1; i < config->device_count; i++)
		on_loopback &= vb_addr_is_loopback(&config->devices[i].address);
	return on_loopback ? *first : vb_addr_from_ipv4("\0\0\0");
}
