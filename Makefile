# A thin front for CMake. Plain `make` only builds; the other targets install what they lack.
#
#   make demo       a transfer between two processes, with its speed
#   make test       the tests that any user can run
#   make test-all   those, then the ones that need root, QEMU or conda-forge
#   make bench      every bench/TOPIC.sh, or only BENCH=TOPIC
#   make lint       clang-format, clang-tidy, shellcheck, ruff and mypy
#   make install    into PREFIX (default /usr/local), under DESTDIR if that is set

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
BENCH ?= $(filter-out lib,$(basename $(notdir $(sort $(wildcard bench/*.sh)))))
MAKEFLAGS += --no-print-directory

# Not every shell expands the tilde of PREFIX=~/.local.
prefix = $(if $(filter ~ ~/%,$(firstword $(PREFIX))),$(subst :~,$(HOME),:$(PREFIX)),$(PREFIX))
# Only the tests have assertions: what is measured or installed is built without.
assertions = $(if $(filter test test-all,$@),ON,OFF)
configure = cmake -B $(BUILD) --log-level=WARNING -DVERBENA_ASSERTIONS=$(assertions) $(CMAKE_FLAGS)
compile = cmake --build $(BUILD) --parallel $(JOBS)
ctest = cd $(BUILD) && ctest --output-on-failure --no-tests=error $(CTEST_FLAGS)

.PHONY: all demo test test-all bench lint install clean
.NOTPARALLEL:

all:
	$(configure)
	$(compile)

demo:
	@scripts/install-packages build demo
	$(configure)
	$(compile)
	$(BUILD)/verbena demo

test:
	@scripts/install-packages build demo test
	$(configure) -DVERBENA_TESTS=ON
	$(compile)
	$(ctest) --label-exclude system

test-all: test
	@scripts/install-packages system
	$(configure)
	$(compile)
	$(ctest) --label-regex system

bench:
	@scripts/install-packages build demo test bench
	$(configure) -DVERBENA_TESTS=ON
	$(compile)
	@status=0; for topic in $(BENCH); do \
		VB_BUILD=$(abspath $(BUILD)) bench/$$topic.sh || [ $$? = 77 ] || status=1; \
	done; exit $$status

lint:
	@scripts/install-packages build demo test system lint
	$(configure) -DVERBENA_TESTS=ON
	scripts/lint $(BUILD)

install: all
	cmake --install $(BUILD) --prefix "$(prefix)"

clean:
	rm -rf $(BUILD)
