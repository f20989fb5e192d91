/* Runs a fuzz target without libFuzzer: on each file of its corpus, then on seeded random bytes. */
#include "lib/fuzz.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RANDOM_INPUTS 500

/* A copy of the exact size lets ASan see a read past the end. */
static void feed(const uint8_t *data, size_t size)
{
	uint8_t *copy = malloc(size ? size : 1);

	if (!copy)
		abort();
	memcpy(copy, data, size);
	LLVMFuzzerTestOneInput(copy, size);
	free(copy);
}

static void feed_corpus(const char *folder, uint8_t *buffer, size_t most)
{
	char pattern[PATH_MAX];
	glob_t found;

	snprintf(pattern, sizeof(pattern), "%s/*", folder);
	if (glob(pattern, 0, NULL, &found) != 0) {
		fprintf(stderr, "no corpus in %s\n", folder);
		exit(1);
	}
	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *file = fopen(found.gl_pathv[i], "rb");

		if (!file) {
			perror(found.gl_pathv[i]);
			exit(1);
		}
		feed(buffer, fread(buffer, 1, most, file));
		fclose(file);
	}
	globfree(&found);
}

int main(int argc, char **argv)
{
	size_t most = argc > 1 ? strtoul(argv[1], NULL, 0) : 0;
	uint8_t *buffer = most ? malloc(most) : NULL;

	if (!buffer) {
		fprintf(stderr, "usage: %s MAX_LENGTH [CORPUS]\n", argv[0]);
		return 2;
	}
	if (argc > 2)
		feed_corpus(argv[2], buffer, most);
	srandom(1);
	for (int i = 0; i < RANDOM_INPUTS; i++) {
		size_t size = ((size_t)random() % (most + 1)) >> (i % 8);

		for (size_t j = 0; j < size; j++)
			buffer[j] = (uint8_t)random();
		feed(buffer, size);
	}
	free(buffer);
	return 0;
}
