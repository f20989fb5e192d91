#include "hub/protocol/config.h"

#include "hub/protocol/rundir.h"
#include "util/log.h"
#include "util/units.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define invalid(...) (vb_warn(__VA_ARGS__), -EINVAL)

/* An empty variable counts as unset. */
static const char *variable(const char *name)
{
	const char *text = getenv(name);

	return text && *text ? text : NULL;
}

static int load_path(char path[PATH_MAX], const char *name)
{
	const char *text = variable(name);
	char here[PATH_MAX] = "";

	if (!text)
		return 0;
	if (*text != '/' && !getcwd(here, sizeof(here)))
		return vb_fail(errno, "cannot resolve the relative path in %s", name);
	if (snprintf(path, PATH_MAX, "%s%s%s", here, *here && here[1] ? "/" : "", text) >= PATH_MAX)
		return vb_fail(ENAMETOOLONG, "cannot use the path in %s", name);
	return 0;
}

/* A variable that holds one of a few words. */
struct choice {
	const char *option, *variable;
	const char *wanted;   /* for the error message */
	const char *words[9]; /* the default first */
};

/* Returns the word's place. It does nothing if `*err` is set, and sets it for a bad word. */
static int choose(const struct choice *choice, int *err)
{
	const char *text = variable(choice->variable);

	if (!text || *err)
		return 0;
	for (int i = 0; choice->words[i]; i++)
		if (strcasecmp(text, choice->words[i]) == 0)
			return i;
	*err = invalid("--%s (%s) must be %s, not '%s'", choice->option, choice->variable,
		       choice->wanted, text);
	return 0;
}

static int load_choices(struct vb_config *config)
{
	static const struct choice
		device = { "device",
			   "VERBENA_DEVICE",
			   "roce, ib or iwarp",
			   { "roce", "ib", "iwarp" } },
		wire = { "wire",
			 "VERBENA_WIRE",
			 "1 or 0",
			 { "0", "1", "off", "on", "no", "yes", "false", "true" } },
		zero_copy = { "zero-copy",
			      "VERBENA_ZERO_COPY",
			      "auto, eager or off",
			      { "auto", "eager", "off" } },
		recovery = { "recovery",
			     "VERBENA_RECOVERY",
			     "adaptive or strict",
			     { "adaptive", "strict" } },
		mpa_crc = { "mpa-crc", "VERBENA_MPA_CRC", "on or off", { "on", "off", "1", "0" } },
		mpa = { "mpa", "VERBENA_MPA", "p2p, 2 or 1", { "p2p", "2", "1" } };
	int err = 0, copy_word, mpa_word;

	config->kind = (enum vb_kind)choose(&device, &err);
	config->wire = choose(&wire, &err) % 2 == 1;
	copy_word = choose(&zero_copy, &err);
	config->zero_copy = copy_word != 2;
	config->zero_copy_eager = copy_word == 1;
	config->strict_recovery = choose(&recovery, &err) == 1;
	config->mpa_crc = choose(&mpa_crc, &err) % 2 == 0;
	mpa_word = choose(&mpa, &err);
	config->mpa_peer_to_peer = mpa_word == 0;
	config->mpa_revision = mpa_word == 2 ? 1 : 2;
	return err;
}

/* Takes the nearest timeout that a QP can have, since people round them: 262 ms, 537 ms, 2.1 s. */
static int load_ack_timeout(struct vb_config *config)
{
	const char *text = variable("VERBENA_ACK_TIMEOUT");
	vb_time duration;

	if (!text)
		return 0;
	if (vb_parse_duration(text, &duration) && duration >= vb_ack_timeout(1) * 3 / 4)
		for (uint8_t exponent = 1; exponent < 32; exponent++)
			if (duration < vb_ack_timeout(exponent) * 3 / 2) {
				config->ack_timeout = exponent;
				return 0;
			}
	return invalid("--ack-timeout (VERBENA_ACK_TIMEOUT) must be a duration from 8us to 8800s, "
		       "such as 262ms, not '%s'",
		       text);
}

static int settle_wire(struct vb_config *config)
{
	if (config->kind != VB_KIND_IB) {
		config->wire |= *config->faults || *config->capture;
		return 0;
	}
	if (config->wire || *config->netdev || *config->capture)
		return invalid("--device ib sends no packets, so %s needs --device roce or iwarp",
			       *config->netdev ? "--netdev"
			       : config->wire  ? "--wire"
					       : "--capture");
	return 0;
}

int vb_config_load(struct vb_config *config)
{
	int err;

	memset(config, 0, sizeof(*config));
	err = load_choices(config);
	err = err ? err : load_ack_timeout(config);
	err = err ? err : vb_config_load_devices(config);
	err = err ? err : load_path(config->faults, "VERBENA_FAULTS");
	err = err ? err : load_path(config->capture, "VERBENA_CAPTURE");
	err = err ? err : load_path(config->dir, "VERBENA_DIR");
	err = err ? err : settle_wire(config);
	return err || *config->dir ? err : vb_rundir_default(config->dir);
}

/* A failure is not remembered, since its cause, such as a missing interface, may pass. */
const struct vb_config *vb_config_get(void)
{
	static struct vb_config *_Atomic shared;
	struct vb_config *first = vb_load_acquire(&shared), *config;
	int err;

	if (first)
		return first;
	config = malloc(sizeof(*config));
	err = config ? vb_config_load(config) : -ENOMEM;
	if (!err && atomic_compare_exchange_strong(&shared, &first, config))
		return config;
	free(config);
	if (err)
		errno = -err;
	return first;
}
