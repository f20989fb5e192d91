#!/usr/bin/env bash
# A moved prefix, the Debian package and a build from a git URL each work away from the checkout.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"
need_root
need cmake cpack dpkg dpkg-shlibdeps file git make man mpicc mpirun rping unshare
cd "$tmp"

# transfers PREFIX: with the Verbena that is installed there, and no other.
transfers() {
	local verbena=$1/bin/verbena
	expect_match "^export LD_PRELOAD='($1/.*/)?libverbena-preload.so'" "$verbena" env
	rping_pair "$verbena" run --
	expect_match 'RDMA WRITE' "$verbena" demo
	rping_pair "$verbena" run --check --
	expect_match 'RDMA on any Linux machine' man -M "$1/share/man" verbena
	[[ -f $1/share/bash-completion/completions/verbena ]] || fail "no completion in $1"
	wait_until is_empty "$VERBENA_DIR"
}

cmake --install "$VB_BUILD" --prefix "$tmp/first" >install.log
mv first 'moved prefix'
transfers "$tmp/moved prefix"

cpack --config "$VB_BUILD/CPackConfig.cmake" -B "$tmp/package" >cpack.log
package=$(echo "$tmp"/package/verbena_*.deb)
expect_match 'libibverbs1.*librdmacm1' dpkg-deb --field "$package" Depends

# dpkg installs it for real, onto layers over /usr and its database that only this test sees.
cat >with-package <<-'END'
	for folder in /usr /var/lib/dpkg /var/cache /var/log; do
		mkdir -p "layers$folder"
		mount -t tmpfs layer "layers$folder"
		mkdir "layers$folder/upper" "layers$folder/work"
		mount -t overlay -o "lowerdir=$folder,upperdir=layers$folder/upper,workdir=layers$folder/work" \
			overlay "$folder"
	done
	dpkg --no-triggers --path-include='/usr/share/*' --install "$1"
	/usr/bin/verbena env | grep "LD_PRELOAD='/usr/lib/"
	/usr/bin/verbena demo
	man -w verbena
	dpkg --no-triggers --purge verbena
	test ! -e /usr/bin/verbena
END
unshare --mount sh -e with-package "$package" >package.log 2>&1 || fail "the package does not work"

git -c safe.directory='*' clone -q "file://$root" source
touch source/examples/rpma/{rpma-copy,store}
HOME=$tmp make -C source install 'PREFIX=~/my prefix' >build.log 2>&1 || fail "the clone does not build"
mv 'my prefix' built
diff <(git -C source ls-files docs examples) \
	<(cd built/share/doc/verbena && find docs examples -type f | sort) ||
	fail "the installed manual and examples are not those of the repository"
rm -rf source
transfers "$tmp/built"
expect_match '^4 ranks verified' built/share/doc/verbena/examples/mpi/collectives.sh
