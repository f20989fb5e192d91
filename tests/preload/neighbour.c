/* A library that only its program's RUNPATH leads to. */
__attribute__((visibility("default"))) const int neighbour = 42;
