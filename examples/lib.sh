# shellcheck shell=bash
# What the recipes share. A recipe sources this, installs what it needs, and has `on_cluster` run
# one of its functions on host0 of a cluster. It starts in a scratch folder, and has:
#
#   $here      its own folder                $work    that folder, removed at the end
#   $verbena   the command                   $cache   where downloads are kept
#   $size      small or full                 $rdma    false under --tcp
set -euo pipefail
shopt -s inherit_errexit

here=$(dirname "$(realpath "$0")")
recipe=${here##*/}
started_in=$PWD
cache=${XDG_CACHE_HOME:-$HOME/.cache}/verbena
PATH=$PATH:/usr/sbin:/sbin
if [[ $here == */share/doc/verbena/* ]]; then
	verbena=${here%/share/doc/verbena/*}/bin/verbena
else
	verbena=$(realpath -m "${VB_BUILD:-$here/../../build}/verbena")
fi

say() {
	echo "$recipe: $*"
}

fail() {
	say "$*" >&2
	exit 1
}

usage() {
	sed -n '2,/^[^#]/ { /^# shellcheck/d; s/^# \?//p }' "$0"
	cat <<-END

		Usage: $0 [--small] [--cut | --tcp] [--one-host] [--keep] [-- OPTION...]
		  --small     the least work that still shows something
		  --cut       cut links again and again while the job runs
		  --tcp       do the same job over TCP, to compare
		  --one-host  put every process on one host, where RDMA is shared memory
		  --keep      keep the scratch folder, with the logs
		Each OPTION goes to Verbena, such as --capture job.pcapng.
	END
}

size=full rdma=true cut=false one_host=false keep=false
while (($#)); do
	case $1 in
	--small) size=small ;;
	--cut) cut=true ;;
	--tcp) rdma=false ;;
	--one-host) one_host=true ;;
	--keep) keep=true ;;
	-h | --help) usage && exit ;;
	--) shift && break ;;
	*) say "unknown option '$1'; see --help" >&2 && exit 2 ;;
	esac
	shift
done
options=("$@")
$rdma || ! $cut || fail "--cut acts on RDMA's packets, so it cannot go with --tcp"
[[ -x $verbena ]] || fail "cannot find $verbena; run make first"

# by_size SMALL FULL
by_size() {
	if [[ $size == small ]]; then echo "$1"; else echo "$2"; fi
}

# need_debian PACKAGE...
need_debian() {
	local name missing=() apt_get=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
	command -v dpkg-query >/dev/null || { say "this is not Debian; assuming the equivalents of $*" && return; }
	for name; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
	done
	((${#missing[@]})) || return 0
	say "installing from Debian: ${missing[*]}"
	((EUID == 0)) || apt_get=(sudo "${apt_get[@]}")
	"${apt_get[@]}" update || true
	"${apt_get[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null ||
		fail "cannot install them. As root, run: apt-get install ${missing[*]}"
}

# need_conda NAME ARGUMENT...: makes the prefix $cache/NAME from conda-forge, once.
need_conda() {
	local prefix=$cache/$1
	mkdir -p "$cache"
	(
		flock 3
		[[ ! -e $prefix/.complete ]] || exit 0
		command -v micromamba >/dev/null || fail "needs micromamba on PATH, to install $1 from conda-forge"
		say "installing from conda-forge into $prefix: ${*: -1}"
		rm -rf "$prefix"
		micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "${@:2}" >/dev/null
		touch "$prefix/.complete"
	) 3>"$prefix.lock"
}

# await WHAT COMMAND...: tries it until it succeeds.
await() {
	local deadline=$((SECONDS + 180))
	until "${@:2}"; do
		((SECONDS < deadline)) || fail "timed out waiting for $1"
		sleep 0.1
	done
}

# Spark's package holds Hadoop's client and RPC too. Neither needs its Python half.
need_spark() {
	need_debian default-jdk-headless
	need_conda pyspark-4.1 --no-deps pyspark=4.1
	SPARK_HOME=$(dirname "$(find "$cache/pyspark-4.1" -path '*/pyspark/jars' -print -quit)")
	export SPARK_HOME
	[[ ! -d /usr/lib/jvm/default-java ]] || export JAVA_HOME=/usr/lib/jvm/default-java PATH=/usr/lib/jvm/default-java/bin:$PATH
	# A short job is over before the better compiler has paid for itself, and is mostly loading.
	java_options="-XX:+UseSerialGC -XX:-UsePerfData"
	[[ $size == full ]] ||
		java_options+=" -XX:TieredStopAtLevel=1 -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
	export java_options
}

# host N: its name. `on N COMMAND...` runs there.
host() {
	if $one_host; then echo host0; else echo "host$1"; fi
}

on() {
	"$verbena" on "$(host "$1")" -- "${@:2}"
}

address_of() {
	getent ahostsv4 "$(host "$1")" | awk 'NR == 1 { print $1 }'
}

# summary PATTERN: the number that follows it in what --summary printed.
summary() {
	sed -n "s/^verbena: .*$1: \([0-9]*\).*/\1/p" "$work/stderr"
}

# prove FUNCTION LEAST_BYTES LAUNCHER...: LAUNCHER ends in a verbena command that takes the options
# of `run`. Under it FUNCTION must succeed, and RDMA must have carried at least that much.
prove() {
	local extra=() script
	! $rdma || extra+=(--require-rdma --summary)
	if $cut; then
		# A copy, since runs that name the same file share one fabric.
		cp "$here/../faults/spines-by-turns.yaml" "$work/$1.yaml"
		extra+=(--faults "$work/$1.yaml")
	fi
	script=$(declare -p here recipe cache verbena work size rdma one_host && declare -f)
	{ env -C "$started_in" "${@:3}" "${extra[@]}" "${options[@]}" -- bash -euo pipefail -O inherit_errexit -c "$script; cd \$work; $1" \
		</dev/null 2>&1 >&3 3>&- | tee "$work/stderr" >&2; } 3>&1 || fail "failed"
	! $rdma || (($(summary bytes) >= $2)) || fail "RDMA carried less than the $2 bytes of the job"
	! $cut || (($(summary 'faults struck') > 0)) || fail "no cut struck a packet"
}

# on_cluster HOSTS FUNCTION LEAST_BYTES [OPTION...]: the options are left out under --tcp.
on_cluster() {
	local hosts=$1 extra=("${@:4}")
	! $one_host || hosts=1
	$rdma || extra=()
	prove "$2" "$3" "$verbena" cluster --hosts "$hosts" "${extra[@]}"
}

clean_up() {
	local status=$? log
	((status == 0)) || for log in "$work"/*.log; do
		[[ ! -s $log ]] || tail -v -n 20 "$log" | cut -c-300 >&2
	done
	if $keep; then say "kept $work"; else rm -rf "$work"; fi
}

work=$(mktemp -d "/tmp/verbena-$recipe.XXXXXX")
trap clean_up EXIT
cd "$work"
