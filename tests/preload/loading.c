/* A program that loads libibverbs itself, as NCCL does. */
#include <dirent.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static void *symbol(void *library, const char *name)
{
	void *found = dlvsym(library, name, "IBVERBS_1.1");

	if (!found) {
		fail_msg("%s is missing", name);
		abort();
	}
	return found;
}

#define VERB(library, name) ((__typeof__(&name))symbol(library, #name))

static int count_entries(const char *path)
{
	struct dirent **entries;
	int count = scandir(path, &entries, NULL, NULL);

	for (int i = 0; i < count; i++)
		free(entries[i]);
	free(entries);
	return count - 2;
}

static void a_program_that_uses_no_rdma_gets_no_thread_and_no_hub(void **state)
{
	(void)state;
	assert_int_equal(count_entries("/proc/self/task"), 1);
	assert_int_equal(count_entries(getenv("VERBENA_DIR")), 0);
}

static void other_libraries_are_found_by_the_callers_runpath(void **state)
{
	void *library = dlopen("libneighbour.so", RTLD_NOW);

	(void)state;
	assert_non_null(library);
	assert_int_equal(*(const int *)dlsym(library, "neighbour"), 42);
}

static void libibverbs_by_any_name_has_our_device(void **state)
{
	static const char *const names[] = { "libibverbs.so", "libibverbs.so.1",
					     "/usr/lib64/libibverbs.so.1" };

	(void)state;
	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
		void *library = dlopen(names[i], RTLD_NOW);
		struct ibv_device **list = VERB(library, ibv_get_device_list)(NULL);
		int descriptors = count_entries("/proc/self/fd");
		struct ibv_context *context = VERB(library, ibv_open_device)(list[0]);

		assert_string_equal(VERB(library, ibv_get_device_name)(list[0]), "verbena0");
		assert_string_equal(VERB(library, ibv_event_type_str)(IBV_EVENT_PORT_ACTIVE),
				    "port active");
		/* Closing takes what is left with it. */
		assert_non_null(VERB(library, ibv_alloc_pd)(context));
		assert_non_null(VERB(library, ibv_create_cq)(context, 8, NULL, NULL, 0));
		assert_int_equal(VERB(library, ibv_close_device)(context), 0);
		assert_int_equal(count_entries("/proc/self/fd"), descriptors);
		VERB(library, ibv_free_device_list)(list);
		assert_int_equal(dlclose(library), 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_program_that_uses_no_rdma_gets_no_thread_and_no_hub),
		cmocka_unit_test(other_libraries_are_found_by_the_callers_runpath),
		cmocka_unit_test(libibverbs_by_any_name_has_our_device),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
