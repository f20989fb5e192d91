add_executable(refuse refuse.c)
