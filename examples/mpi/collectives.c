/*
 * collectives [ROUNDS]: allreduce, all-to-all and one-sided operations, with every value checked.
 * It is plain MPI, and knows nothing of Verbena.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_COUNT 32768

static int rank, ranks;

static long value(int from, int to, int round, int index)
{
	return ((from * 131L + to) * 8191 + round) * 65537 + index;
}

static void expect(long got, long wanted, const char *what)
{
	if (got == wanted)
		return;
	fprintf(stderr, "rank %d: %s gave %ld, not %ld\n", rank, what, got, wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void allreduce(long *out, long *in, int count, int round)
{
	for (int i = 0; i < count; i++)
		out[i] = value(rank, 0, round, i);
	MPI_Allreduce(out, in, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		long sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += value(from, 0, round, i);
		expect(in[i], sum, "allreduce");
	}
}

static void all_to_all(long *out, long *in, int count, int round)
{
	for (int i = 0; i < ranks * count; i++)
		out[i] = value(rank, i / count, round, i % count);
	MPI_Alltoall(out, count, MPI_LONG, in, count, MPI_LONG, MPI_COMM_WORLD);
	for (int i = 0; i < ranks * count; i++)
		expect(in[i], value(i / count, rank, round, i % count), "all-to-all");
}

/* Puts to the next rank, gets what the one before was given, and counts in rank 0's last word. */
static void one_sided(MPI_Win window, long *out, long *in, int count, int round)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
	long one = 1, total;

	for (int i = 0; i < count; i++)
		out[i] = value(0, next, round, i);
	MPI_Put(out, count, MPI_LONG, next, 0, count, MPI_LONG, window);
	MPI_Fetch_and_op(&one, &total, MPI_LONG, 0, MOST_COUNT, MPI_SUM, window);
	MPI_Win_flush_all(window);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Get(in, count, MPI_LONG, previous, 0, count, MPI_LONG, window);
	MPI_Get(&total, 1, MPI_LONG, 0, MOST_COUNT, 1, MPI_LONG, window);
	MPI_Win_flush_all(window);
	for (int i = 0; i < count; i++)
		expect(in[i], value(0, previous, round, i), "put and get");
	expect(total, (round + 1L) * ranks, "fetch and add");
	MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
	int rounds = argc > 1 ? atoi(argv[1]) : 12;
	long *out, *in, *exposed;
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Alloc_mem(sizeof(long) * MOST_COUNT * ranks, MPI_INFO_NULL, &out);
	MPI_Alloc_mem(sizeof(long) * MOST_COUNT * ranks, MPI_INFO_NULL, &in);
	MPI_Win_allocate(sizeof(long) * (MOST_COUNT + 1), sizeof(long), MPI_INFO_NULL,
			 MPI_COMM_WORLD, &exposed, &window);
	exposed[MOST_COUNT] = 0;
	MPI_Win_lock_all(0, window);
	MPI_Barrier(MPI_COMM_WORLD);

	for (int round = 0; round < rounds; round++) {
		int count = MOST_COUNT >> round % 4 * 5;

		allreduce(out, in, count, round);
		all_to_all(out, in, count, round);
		one_sided(window, out, in, count, round);
	}

	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	MPI_Free_mem(in);
	MPI_Free_mem(out);
	if (rank == 0)
		printf("%d ranks verified %d rounds\n", ranks, rounds);
	MPI_Finalize();
	return 0;
}
