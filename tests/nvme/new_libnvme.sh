#!/usr/bin/env bash
# new_libnvme.sh [SUITE]: Verbena builds without a warning against the libnvme of a later Debian,
# and the target so built passes the tests of its properties and admin commands.
# The package is unpacked into a cache; it is never installed.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need apt-get dpkg cmake

suite=${1:-trixie}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/verbena/libnvme-$suite

fetch_headers() {
	local apt=(-qq -o "Dir::State::Lists=$tmp/lists" -o "Dir::Cache=$tmp/cache" -o Acquire::Retries=3
		-o "Dir::Etc::SourceList=$tmp/sources.list" -o Dir::Etc::SourceParts=/dev/null
		-o Dir::State::status=/dev/null -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)")
	local keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror

	# shellcheck disable=SC2016 # apt expands it
	mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' |
		awk '/\/debian\/$/ && !found++')
	[[ $mirror ]] || skip "apt knows no mirror of Debian"
	mkdir -p {lists,cache/archives}/partial "$cache"
	echo "deb [signed-by=$keyring] $mirror $suite main" >sources.list
	apt-get "${apt[@]}" update || skip "cannot list the packages of $suite"
	apt-get "${apt[@]}" download libnvme-dev || skip "cannot download libnvme-dev of $suite"
	dpkg -x libnvme-dev_*.deb "$cache"
	dpkg -f libnvme-dev_*.deb Version >"$cache/version"
}

cd "$tmp"
[[ -s $cache/version ]] || fetch_headers
echo "libnvme $(<"$cache/version")"
dpkg --compare-versions "$(<"$cache/version")" ge 1.7 || fail "its NVME_SET still has 64 bits"

# With -I, unlike -isystem, a warning that arises within one of its macros is not hidden.
cmake -B build -S "$root" --log-level=WARNING -DVERBENA_TESTS=ON -DVERBENA_WERROR=ON \
	-DCMAKE_C_FLAGS="-I$cache/usr/include" -DCMAKE_C_FLAGS_RELWITHDEBINFO=-O0 >configure.log
cmake --build build --parallel "$(nproc)" --target verbena verbena-nvme \
	test_nvme_admin >build.log 2>&1 || fail "the build failed"
grep -rqF "$cache/usr/include/nvme/types.h" build --include='*.d' --include=.ninja_deps ||
	fail "the build used other headers"

cp "$VB_BUILD/libverbena-preload.so" build/
VB_BUILD=$tmp/build "$root/tests/nvme/run.sh" shm build/tests/nvme/test_nvme_admin
