/* The hub's life: taking its hub lock, starting its services, and leaving. */
#include "hub/server/internal.h"
#include "util/log.h"
#include "util/memfd.h"
#include "util/random.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

/* How long `verbena hub` waits for one that was started on demand to leave. */
#define HUB_LOCK_WAIT (4 * VB_HUB_LINGER)

static struct vb_hub_state the_hub;

static void idle_expired(struct vb_timer *timer, vb_time now VB_UNUSED)
{
	struct vb_hub_state *state = vb_container_of(timer, struct vb_hub_state, idle);

	if (vb_hub_is_busy(state))
		vb_hub_consider_leaving(state);
	else
		state->leaving = true;
}

static void signalled(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	vb_container_of(watch, struct vb_hub_state, signals)->leaving = true;
}

static void knocked(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_hub_state *state = vb_container_of(watch, struct vb_hub_state, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd >= 0) {
		vb_client_conn_accept(state, fd);
	} else if (errno == EMFILE || errno == ENFILE) {
		vb_close_all(&state->spare_fd, 1);
		vb_client_conn_reject(accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC));
		state->spare_fd = dup(state->host_fd);
	}
}

static int watch_signals(struct vb_hub_state *state)
{
	sigset_t stops;

	sigemptyset(&stops);
	sigaddset(&stops, SIGINT);
	sigaddset(&stops, SIGTERM);
	sigaddset(&stops, SIGHUP);
	sigprocmask(SIG_SETMASK, &stops, NULL);
	state->signals = (struct vb_watch){ signalfd(-1, &stops, SFD_CLOEXEC), signalled };
	if (state->signals.fd < 0)
		return vb_fail(errno, "cannot watch for signals");
	return vb_loop_watch(&state->hub.loop, &state->signals, EPOLLIN);
}

static int share_host(struct vb_hub_state *state)
{
	state->host_fd = vb_memfd_create("verbena-host", sizeof(struct vb_host));
	if (state->host_fd < 0)
		return vb_fail(-state->host_fd, "cannot create the hub's shared memory");
	state->hub.host = vb_memfd_map(state->host_fd, sizeof(struct vb_host));
	if (!state->hub.host)
		return vb_fail(errno, "cannot map the hub's shared memory");
	state->hub.host->identity = vb_entropy();
	state->spare_fd = dup(state->host_fd);
	return 0;
}

/* Stops the services that come before `end`, the last of them first. */
static void stop_services(struct vb_hub *hub, struct vb_hub_service *service,
			  const struct vb_hub_service *end)
{
	if (service == end)
		return;
	stop_services(hub, service->next, end);
	if (service->stop)
		service->stop(hub);
}

static int start_services(struct vb_hub_state *state)
{
	vb_for_each_service(service) {
		int err = service->start ? service->start(&state->hub) : 0;

		if (err) {
			stop_services(&state->hub, vb_hub_services(), service);
			return err;
		}
	}
	state->started = true;
	return 0;
}

static int start(struct vb_hub_state *state)
{
	int err = share_host(state);

	state->listener = (struct vb_watch){ state->hub_lock.listen_fd, knocked };
	vb_hub_lock_await_recall(state);
	err = err ? err : vb_devices_start(state);
	err = err ? err : vb_loop_watch(&state->hub.loop, &state->listener, EPOLLIN);
	return err ? err : start_services(state);
}

static void dismiss_all(struct vb_list *conns)
{
	vb_list_for_each_safe(node, conns)
		vb_client_conn_close(vb_container_of(node, struct vb_client_conn, client.link));
}

/* Lets go of everything that came from the program, but for the report on standard error. */
static void detach(void)
{
	int null_fd;

	closefrom(STDERR_FILENO + 1);
	null_fd = open("/dev/null", O_RDWR);
	if (null_fd < 0)
		null_fd = open("/", O_RDONLY);
	dup2(null_fd, STDIN_FILENO);
	dup2(null_fd, STDOUT_FILENO);
	if (null_fd > STDERR_FILENO)
		close(null_fd);
	if (chdir("/") < 0)
		vb_debug("the hub stays in its program's directory");
}

static void report_ready(void)
{
	send(STDERR_FILENO, "", 1, MSG_NOSIGNAL);
	dup2(STDOUT_FILENO, STDERR_FILENO);
}

static void prepare_process(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	umask(077);
}

static int take_hub_lock(struct vb_hub_state *state)
{
	const struct vb_config *config = &state->hub.config;
	vb_time deadline = vb_now() + HUB_LOCK_WAIT;
	int err;

	while ((err = vb_hub_lock_take(&state->hub_lock, config)) == -EEXIST && !state->on_demand) {
		if (vb_now() > deadline) {
			vb_warn("a hub for the %s device at %s already runs in %s",
				vb_kind_name(config->kind), vb_addr_format(&config->address).text,
				config->dir);
			break;
		}
		vb_sleep(20 * VB_MS);
	}
	return err;
}

static void serve(struct vb_hub_state *state)
{
	if (state->on_demand)
		report_ready();
	vb_hub_consider_leaving(state);
	while (!state->leaving)
		vb_loop_wait(&state->hub.loop);
	dismiss_all(&state->hub.clients);
	stop_services(&state->hub, vb_hub_services(), NULL);
}

int vb_hub_run(const struct vb_config *config, bool on_demand)
{
	struct vb_hub_state *state = &the_hub;
	int err;

	if (on_demand)
		detach();
	prepare_process();
	state->hub.config = *config;
	state->on_demand = on_demand;
	state->idle.fire = idle_expired;
	vb_list_init(&state->hub.clients);
	vb_list_init(&state->strangers);
	err = vb_loop_init(&state->hub.loop);
	if (err)
		return err;

	vb_loop_lock(&state->hub.loop);
	err = watch_signals(state);
	err = err ? err : take_hub_lock(state);
	if (!err) {
		err = start(state);
		if (!err)
			serve(state);
		vb_hub_lock_release(&state->hub_lock);
		dismiss_all(&state->strangers);
	} else if (err == -EEXIST && on_demand) {
		report_ready();
		err = 0;
	}
	vb_loop_unlock(&state->hub.loop);
	vb_loop_fini(&state->hub.loop);
	return err;
}
