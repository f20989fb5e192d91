#include "fabric/values.h"

#include "util/host_name.h"
#include "util/units.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define JOINERS " \t-_"
#define DIGITS "0123456789"
#define LONGEST_DURATION (365LL * 24 * 3600 * VB_SECOND)

bool vb_complain(struct vb_complaint *complaint, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(complaint->text, sizeof(complaint->text), format, args);
	va_end(args);
	return false;
}

void vb_complaint_offer(struct vb_complaint *complaint, const char *name)
{
	size_t used = strlen(complaint->text);

	snprintf(complaint->text + used, sizeof(complaint->text) - used, "%s %s",
		 used && complaint->text[used - 1] == ':' ? "" : ",", name);
}

bool vb_same_name(const char *a, const char *b)
{
	for (;; a++, b++) {
		a += strspn(a, JOINERS);
		b += strspn(b, JOINERS);
		if (!*a || !*b || strncasecmp(a, b, 1) != 0)
			return !*a && !*b;
	}
}

bool vb_read_choice(const char *text, const char *const *names, unsigned *choice,
		    struct vb_complaint *complaint)
{
	for (*choice = 0; names[*choice]; ++*choice) {
		if (vb_same_name(text, names[*choice]))
			return true;
	}
	vb_complain(complaint, "'%.40s' is not one of:", text);
	for (; *names; names++)
		vb_complaint_offer(complaint, *names);
	return false;
}

/* Decimal or hexadecimal, perhaps with underscores between digits or with ".0" at the end. */
static bool parse_whole(const char *text, uint64_t *number)
{
	char digits[40], *end;
	size_t length = 0;

	for (text += strspn(text, " \t+"); *text && length < sizeof(digits) - 1; text++) {
		if (*text != '_')
			digits[length++] = *text;
	}
	digits[length] = '\0';
	if (*text || strspn(digits, DIGITS) == 0)
		return false;
	errno = 0;
	*number = strtoull(digits, &end, strncasecmp(digits, "0x", 2) == 0 ? 16 : 10);
	if (*end == '.')
		end += 1 + strspn(end + 1, "0");
	return errno == 0 && end[strspn(end, " \t")] == '\0';
}

bool vb_read_number(const char *text, uint64_t least, uint64_t most, uint64_t *number,
		    struct vb_complaint *complaint)
{
	if (parse_whole(text, number) && *number >= least && *number <= most)
		return true;
	return vb_complain(complaint, "'%.40s' is not a whole number from %llu to %llu", text,
			   (unsigned long long)least, (unsigned long long)most);
}

static bool refuse_quantity(const char *text, const char *what, struct vb_complaint *complaint)
{
	return vb_complain(complaint, "'%.40s' is not %s%s", text, what,
			   strchr(text, ',') ? " (write decimals with a point, and no comma)" : "");
}

bool vb_read_duration(const char *text, vb_time *duration, struct vb_complaint *complaint)
{
	if (!vb_parse_duration(text, duration))
		return refuse_quantity(text, "a duration with a unit, such as 250us or 1.5s",
				       complaint);
	return *duration <= LONGEST_DURATION ||
	       vb_complain(complaint, "'%.40s' is longer than a year", text);
}

bool vb_read_chance(const char *text, double *chance, struct vb_complaint *complaint)
{
	static const struct vb_unit fraction[] = { { "", 1 }, { NULL, 0 } };
	static const struct vb_unit hundredths[] = { { "%", 1 }, { "percent", 1 }, { NULL, 0 } };

	if (vb_parse_quantity(text, fraction, chance))
		return *chance <= 1 ||
		       vb_complain(complaint, "'%.40s' is more than 1; for a percentage, add '%%'",
				   text);
	if (!vb_parse_quantity(text, hundredths, chance))
		return refuse_quantity(text, "a probability, such as 5% or 0.05", complaint);
	*chance /= 100;
	return *chance <= 1 || vb_complain(complaint, "'%.40s' is more than 100%%", text);
}

/* Reads a number, a decimal prefix, and `unit`. */
static bool parse_prefixed(const char *text, const char *unit, double *value)
{
	static const struct vb_unit prefixes[] = {
		{ "", 1 },     { "k", 1e3 },	 { "m", 1e6 },	   { "g", 1e9 },
		{ "t", 1e12 }, { "ki", 0x1p10 }, { "mi", 0x1p20 }, { "gi", 0x1p30 },
	};

	for (size_t i = 0; i < VB_LEN(prefixes); i++) {
		char name[16];
		struct vb_unit units[] = { { name, prefixes[i].scale }, { NULL, 0 } };

		snprintf(name, sizeof(name), "%s%s", prefixes[i].name, unit);
		if (vb_parse_quantity(text, units, value))
			return true;
	}
	return false;
}

bool vb_read_rate(const char *text, double *bits_per_second, struct vb_complaint *complaint)
{
	/* Letter case tells bits from bytes in one unit alone, as it does everywhere. */
	const struct vb_unit units[] = {
		{ "bit/s", 1 },	  { "bit", 1 },
		{ "bits/s", 1 },  { "bit/sec", 1 },
		{ "bps", 1 },	  { "byte/s", 8 },
		{ "bytes/s", 8 }, { "b/s", strstr(text, "B/") ? 8 : 1 },
	};

	if (strstr(text, "B/S"))
		return vb_complain(complaint,
				   "'%.40s' could be bits or bytes: write Gbit/s or Gbyte/s", text);
	for (size_t i = 0; i < VB_LEN(units); i++) {
		if (!parse_prefixed(text, units[i].name, bits_per_second))
			continue;
		*bits_per_second *= units[i].scale;
		return (*bits_per_second >= 1e3 && *bits_per_second <= 1e13) ||
		       vb_complain(complaint, "'%.40s' is not between 1 kbit/s and 10 Tbit/s",
				   text);
	}
	return refuse_quantity(text, "a rate with a unit, such as 10Gbit/s or 100MB/s", complaint);
}

bool vb_read_size(const char *text, uint64_t *bytes, struct vb_complaint *complaint)
{
	double value;

	if (!parse_prefixed(text, "b", &value) && !parse_prefixed(text, "", &value) &&
	    !parse_prefixed(text, "bytes", &value))
		return refuse_quantity(text, "a size, such as 64KiB or 1MB", complaint);
	if (value > 0x1p30)
		return vb_complain(complaint, "'%.40s' is more than 1 GiB", text);
	*bytes = (uint64_t)value;
	return true;
}

bool vb_read_address(const char *text, struct vb_addr *addr, struct vb_complaint *complaint)
{
	return vb_host_resolve(addr, text) ||
	       vb_complain(complaint,
			   "'%.50s' is not an IPv4 or IPv6 address, or a name like host1", text);
}

#define NAMED(error)                                                                               \
	{                                                                                          \
#error, error                                                                      \
	}

static const struct {
	const char *name;
	int number;
} errors[] = {
	NAMED(EPERM),		NAMED(ENOENT),	     NAMED(EINTR),	  NAMED(EIO),
	NAMED(ENXIO),		NAMED(E2BIG),	     NAMED(EBADF),	  NAMED(EAGAIN),
	NAMED(ENOMEM),		NAMED(EACCES),	     NAMED(EFAULT),	  NAMED(EBUSY),
	NAMED(EEXIST),		NAMED(ENODEV),	     NAMED(EINVAL),	  NAMED(ENFILE),
	NAMED(EMFILE),		NAMED(ENOSPC),	     NAMED(ERANGE),	  NAMED(ENOSYS),
	NAMED(ENODATA),		NAMED(EPROTO),	     NAMED(EOVERFLOW),	  NAMED(EMSGSIZE),
	NAMED(EOPNOTSUPP),	NAMED(ENOTSUP),	     NAMED(EADDRINUSE),	  NAMED(EADDRNOTAVAIL),
	NAMED(ENETDOWN),	NAMED(ENETUNREACH),  NAMED(ECONNRESET),	  NAMED(ENOBUFS),
	NAMED(ETIMEDOUT),	NAMED(ECONNREFUSED), NAMED(EHOSTUNREACH), NAMED(EREMOTEIO),
	NAMED(EPROTONOSUPPORT),
};

bool vb_read_errno(const char *text, int *error, struct vb_complaint *complaint)
{
	uint64_t number;

	for (size_t i = 0; i < VB_LEN(errors); i++) {
		*error = errors[i].number;
		if (vb_same_name(text, errors[i].name))
			return true;
	}
	if (!parse_whole(text, &number) || number < 1 || number > 4095)
		return vb_complain(complaint,
				   "'%.40s' is not a known error's name, such as ENOMEM, or a "
				   "number from 1 to 4095",
				   text);
	*error = (int)number;
	return true;
}

const char *vb_errno_name(int error)
{
	for (size_t i = 0; i < VB_LEN(errors); i++) {
		if (errors[i].number == error)
			return errors[i].name;
	}
	return NULL;
}

/* NVMe's status code type << 8 | status code. */
static const struct {
	const char *name;
	uint16_t status;
} disk_statuses[] = {
	{ "read-error", 0x281 },	{ "write-fault", 0x280 },
	{ "capacity-exceeded", 0x81 },	{ "write-protected", 0x20 },
	{ "lba-out-of-range", 0x80 },	{ "not-ready", 0x82 },
	{ "internal-error", 0x06 },	{ "data-transfer-error", 0x04 },
	{ "guard-check-error", 0x282 }, { "access-denied", 0x286 },
	{ "path-error", 0x300 },
};

bool vb_read_disk_status(const char *text, uint16_t *status, struct vb_complaint *complaint)
{
	uint64_t number;

	for (size_t i = 0; i < VB_LEN(disk_statuses); i++) {
		*status = disk_statuses[i].status;
		if (vb_same_name(text, disk_statuses[i].name))
			return true;
	}
	if (parse_whole(text, &number) && number >= 1 && number <= 0x7ff) {
		*status = (uint16_t)number;
		return true;
	}
	vb_complain(complaint, "'%.40s' is no NVMe status from 0x1 to 0x7ff, nor one of:", text);
	for (size_t i = 0; i < VB_LEN(disk_statuses); i++)
		vb_complaint_offer(complaint, disk_statuses[i].name);
	return false;
}

const char *vb_disk_status_name(uint16_t status)
{
	for (size_t i = 0; i < VB_LEN(disk_statuses); i++) {
		if (disk_statuses[i].status == status)
			return disk_statuses[i].name;
	}
	return NULL;
}

bool vb_read_blocks(const char *text, struct vb_disk_fault *disk, struct vb_complaint *complaint)
{
	size_t length = strcspn(text, "-");
	char first[48];

	snprintf(first, sizeof(first), "%.*s", (int)VB_MIN(length, sizeof(first) - 1), text);
	disk->has_blocks = true;
	if (!parse_whole(first, &disk->first_block) ||
	    !parse_whole(text[length] ? text + length + 1 : text, &disk->last_block))
		return vb_complain(complaint,
				   "'%.40s' is not a block's number, or a range such as 100-199",
				   text);
	return disk->first_block <= disk->last_block ||
	       vb_complain(complaint, "'%.40s' ends before it begins", text);
}

/* Reads "spine1", "Spine 1" or "spine-1" from the start of `*text`, and moves past it. */
static bool take_switch(const char **text, const char *tier, int16_t *index)
{
	const char *p = *text + strspn(*text, " \t");
	size_t digits;

	if (strncasecmp(p, tier, strlen(tier)) != 0)
		return false;
	p += strlen(tier);
	p += strspn(p, JOINERS);
	digits = strspn(p, DIGITS);
	if (digits == 0 || digits > 4)
		return false;
	*index = (int16_t)strtol(p, NULL, 10);
	*text = p + digits;
	return true;
}

static bool switch_exists(const char *tier, int16_t index, uint32_t count,
			  struct vb_complaint *complaint)
{
	return index < (int32_t)count ||
	       vb_complain(complaint, "there is no %s%d: the topology has %s0 to %s%u", tier, index,
			   tier, tier, count - 1);
}

bool vb_read_leaf(const char *text, const struct vb_plan *plan, uint16_t *leaf,
		  struct vb_complaint *complaint)
{
	const char *rest = text;
	int16_t index;

	if ((!take_switch(&rest, "leaf", &index) && !take_switch(&rest, "", &index)) || *rest ||
	    *text == '-')
		return vb_complain(complaint, "'%.40s' is not a leaf, such as leaf0", text);
	*leaf = (uint16_t)index;
	return switch_exists("leaf", index, plan->leaves, complaint);
}

static bool parse_trunks(const char *text, struct vb_target *target)
{
	bool leaf_first = take_switch(&text, "leaf", &target->leaf);
	size_t joint;

	if (!leaf_first && !take_switch(&text, "spine", &target->spine))
		return false;
	if (text[strspn(text, " \t")] == '\0')
		return true;

	joint = strspn(text, JOINERS "/:<>");
	if (!memchr(text, '>', joint) != !memchr(text, '<', joint))
		target->direction = leaf_first == !!memchr(text, '>', joint) ? VB_UP : VB_DOWN;
	text += joint;
	return (leaf_first ? take_switch(&text, "spine", &target->spine)
			   : take_switch(&text, "leaf", &target->leaf)) &&
	       text[strspn(text, " \t")] == '\0';
}

bool vb_read_target(const char *text, const struct vb_plan *plan, struct vb_target *target,
		    struct vb_complaint *complaint)
{
	*target = (struct vb_target){ .leaf = VB_ANY_SWITCH, .spine = VB_ANY_SWITCH };
	if (vb_same_name(text, "all"))
		return true;
	if (vb_host_resolve(&target->host, text)) {
		target->scope = VB_SCOPE_HOST;
		return true;
	}
	target->scope = VB_SCOPE_TRUNKS;
	if (!vb_same_name(text, "spines") && !parse_trunks(text, target))
		return vb_complain(complaint,
				   "'%.50s' is not a link, such as spine0, leaf1, leaf0-spine1, "
				   "a host's address or all",
				   text);
	return switch_exists("leaf", target->leaf, plan->leaves, complaint) &&
	       switch_exists("spine", target->spine, plan->spines, complaint);
}
