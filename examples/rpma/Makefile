CFLAGS = -O2 -Wall
LDLIBS = -lrpma

rpma-copy: rpma-copy.c
