/* Fault files: spellings that mean the same, and mistakes that are named with their line. */
#include "fabric/rig.h"
#include "fabric/words.h"
#include "hub/server/faults/file.h"

#include <stdio.h>
#include <stdlib.h>

static struct vb_plan plan;
static struct vb_complaint complaint;
static size_t line;

static bool parse_bytes(const void *text, size_t length)
{
	vb_plan_init(&plan);
	return vb_fault_file_parse(&plan, text, length, &line, &complaint);
}

static bool parse(const char *text)
{
	return parse_bytes(text, strlen(text));
}

static void expect_first_fault(const char *text, const char *meaning)
{
	if (!parse(text))
		fail_msg("%s: %s", text, complaint.text);
	assert_string_equal(vb_fault_format(&plan.faults[0]).text, meaning);
}

static void spellings_mean_the_same(void **state VB_UNUSED)
{
	static const char *const events[][2] = {
		{ "loss: 5%", "loss 5%" },
		{ "loss: 0.05", "loss 5%" },
		{ "LOSS: '5 %'", "loss 5%" },
		{ "Loss: 5e-2", "loss 5%" },
		{ "loss: .05", "loss 5%" },
		{ "delay: 250us", "delay 250 us" },
		{ "delay: 250 \u00b5s", "delay 250 us" },
		{ "delay: 0.25 MS", "delay 250 us" },
		{ "delay: 1.5 s", "delay 1.5 s" },
		{ "Burst_Loss: 1%, LENGTH: 1_000", "burst-loss 1%, length 1000" },
		{ "burstLoss: 1%, length: 08", "burst-loss 1%, length 8" },
		{ "cut: Spine 1", "cut spine1" },
		{ "cut: LEAF0-SPINE1", "cut leaf0-spine1" },
		{ "cut: spine-1/leaf-0", "cut leaf0-spine1" },
		{ "cut: leaf0 <-> spine1", "cut leaf0-spine1" },
		{ "cut: spine1->leaf0", "cut leaf0-spine1, direction down" },
		{ "direction: UP, cut: 'fd00::1'", "cut fd00::1, direction up" },
		{ "rate: 2Gbps", "rate 2000 Mbit/s, buffer 1024 KiB, ecn 64 KiB" },
		{ "rate: 2 Gb/s, ecn: Off", "rate 2000 Mbit/s, buffer 1024 KiB" },
		{ "rate: 250MB/s, buffer: 2 mib", "rate 2000 Mbit/s, buffer 2048 KiB, ecn 64 KiB" },
		{ "drop: Read_Response, Nth: 3", "drop read-response, nth 3" },
		{ "fail: REG_MR, errno: eperm", "fail ibv_reg_mr, nth 1, errno EPERM" },
		{ "fail: ibv_post_send, errno: 5, count: All",
		  "fail ibv_post_send, nth 1, count all, errno EIO" },
		{ "qp_error: 0x010010, program: /bin/rping", "qp-error 0x010010, program rping" },
		{ "Port: Down, host: 10.0.0.2, for: 2 seconds",
		  "port down, host 10.0.0.2, for 2 s" },
	};
	char text[256];

	for (size_t i = 0; i < VB_LEN(events); i++) {
		snprintf(text, sizeof(text), "events: [{%s}]", events[i][0]);
		expect_first_fault(text, events[i][1]);
	}
}

static void files_as_editors_save_them_mean_the_same(void **state VB_UNUSED)
{
	static const char plain[] = "events:\n  - cut: spine3\ntopology:\n  spines: 4\n";
	uint8_t wide[2 * sizeof(plain)] = { 0xff, 0xfe };

	expect_first_fault(plain, "cut spine3");
	expect_first_fault("\xef\xbb\xbf"
			   "Version: 1.0\r\nEVENTS:\r\n  - Cut: Spine1 # caf\u00e9\r\n\r\n",
			   "cut spine1");
	expect_first_fault("---\rtopology:\revents:\r- cut: \"spine1\"  \r...\r", "cut spine1");
	expect_first_fault("{\"events\": [{\"loss\": 0.5}]}", "loss 50%");
	expect_first_fault("events:\n\u00a0\u00a0- loss:\u00a05\u00a0%", "loss 5%");
	for (size_t i = 0; plain[i]; i++)
		wide[2 + 2 * i] = (uint8_t)plain[i];
	assert_true(parse_bytes(wide, sizeof(wide)));
	assert_int_equal(plan.spines, 4);
}

static void expect_refusal(const char *text, size_t at, const char *cause)
{
	assert_false(parse(text));
	if (line != at || !strstr(complaint.text, cause))
		fail_msg("%.80s\ngave line %zu: %s", text, line, complaint.text);
}

static void mistakes_are_named_with_their_line(void **state VB_UNUSED)
{
	expect_refusal("", 1, "empty");
	expect_refusal("seed: 1\nsed: 2", 2, "unknown key 'sed'");
	expect_refusal("seed: 1\nSeed: 2", 2, "twice");
	expect_refusal("seed: -1", 1, "whole number");
	expect_refusal("novelty: 1\nversion: 2", 2, "reads version 1");
	expect_refusal("seed: 1\nloss: 5%", 2, "under 'events:'");
	expect_refusal("topology:\n  leaves: 2\n  spines: 0", 3, "from 1 to 32");
	expect_refusal("topology:\n  hosts:\n    10.0.0.1: leaf2", 3, "no leaf2");
	expect_refusal("topology:\n  hosts:\n    node1: leaf0", 3, "address");
	expect_refusal("events:\n  loss: 5%", 2, "list");
	expect_refusal("events:\n- loss:5%", 2, "space after each colon");
	expect_refusal("events:\n- at: 1s\n  los: 5%", 3, "unknown fault 'los'");
	expect_refusal("events:\n- at: 1s", 2, "names no fault");
	expect_refusal("events:\n- loss: 5%\n  delay: 1ms", 3, "two faults");
	expect_refusal("events:\n- loss: 5%\n  nth: 1", 3, "unknown key 'nth' for 'loss'");
	expect_refusal("events:\n- loss: 5", 2, "add '%'");
	expect_refusal("events:\n- loss: 101%", 2, "more than 100%");
	expect_refusal("events:\n- loss: 0,05", 2, "no comma");
	expect_refusal("events:\n- loss:", 2, "needs a value");
	expect_refusal("events:\n- cut: all\n  at: 5", 3, "with a unit");
	expect_refusal("events:\n- delay: -1ms", 2, "duration");
	expect_refusal("events:\n- cut: spine2", 2, "no spine2");
	expect_refusal("events:\n- cut: [spine0, spine1]", 2, "single value");
	expect_refusal("events:\n- rate: 1GB/S", 2, "bits or bytes");
	expect_refusal("events:\n- {cut: all, for: 2s, every: 1s}", 2, "shorter");
	expect_refusal("events:\n- fail: ibv_fly", 2, "not a verb");
	expect_refusal("events:\n- {fail: reg_mr, errno: EHUH}", 2, "EHUH");
	expect_refusal("```yaml\nseed: 1", 1, "Markdown");
	expect_refusal("events:\n\t- cut: all", 2, "tabs");
	expect_refusal("seed: 1\nevents: [{cut: all}\n", 3, "from line 2");
	expect_refusal("seed: 1\n# caf\xe9\nevents:", 2, "UTF-8");
	expect_refusal("seed: 1\n---\nseed: 2", 3, "second document");
	expect_refusal("events: &self [*self]", 1, "pairs");
}

static void sizes_and_depths_are_bounded(void **state VB_UNUSED)
{
	static char text[VB_FAULT_FILE_BYTES + 2];
	char *end = stpcpy(text, "events:\n");

	for (int i = 0; i < VB_FAULT_FILE_EVENTS; i++)
		end = stpcpy(end, "- cut: all\n");
	assert_true(parse(text));
	stpcpy(end, "- cut: all\n");
	expect_refusal(text, VB_FAULT_FILE_EVENTS + 2, "more than 1000 events");

	memset(text, '[', VB_FAULT_FILE_BYTES);
	expect_refusal(text, 1, "more than 8 deep");
	text[VB_FAULT_FILE_BYTES] = '[';
	expect_refusal(text, 0, "256 KiB");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(spellings_mean_the_same),
		cmocka_unit_test(files_as_editors_save_them_mean_the_same),
		cmocka_unit_test(mistakes_are_named_with_their_line),
		cmocka_unit_test(sizes_and_depths_are_bounded),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
