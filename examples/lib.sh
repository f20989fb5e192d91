# shellcheck shell=bash
# What the recipes share. A recipe sources this, installs what it needs and calls `on_hosts`, which
# starts it again on host0 of a cluster, to run its function `job`. It has:
#
#   $here      its own folder                $work    a scratch folder, removed at the end
#   $verbena   the command                   $cache   where downloads are kept
#   $size      small or full                 $rdma    false under --tcp
set -euo pipefail
shopt -s inherit_errexit

here=$(dirname "$(realpath "$0")")
recipe=${here##*/}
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

		Usage: $0 [--small] [--cut | --tcp] [--keep] [-- OPTION...]
		  --small   the least work that still shows something
		  --cut     cut links again and again while the job runs
		  --tcp     do the same job over TCP, to compare
		  --keep    keep the scratch folder, with the logs
		Each OPTION goes to Verbena, such as --capture FILE.
	END
}

arguments=("$@") size=full rdma=true cut=false keep=false
while (($#)); do
	case $1 in
	--small) size=small ;;
	--cut) cut=true ;;
	--tcp) rdma=false ;;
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

clean_up() {
	local status=$? log
	((status == 0)) || for log in "$work"/*.log; do
		[[ ! -s $log ]] || tail -v -n 20 "$log" >&2
	done
	if $keep; then say "kept $work"; else rm -rf "$work"; fi
}

# Makes $work, and adds to $options what --cut and --tcp call for.
prepare() {
	work=$(mktemp -d "/tmp/verbena-$recipe.XXXXXX")
	trap clean_up EXIT
	# A copy, since runs that name the same file share one fabric.
	cp "$here/../faults/spines-by-turns.yaml" "$work/cut.yaml"
	! $cut || options+=(--faults "$work/cut.yaml")
	! $rdma || options+=(--require-rdma --summary)
}

if [[ ${RECIPE_WORK:-} ]]; then work=$RECIPE_WORK; fi
on_hosts() {
	if [[ ${RECIPE_WORK:-} ]]; then cd "$work"; job; exit; fi
	prepare
	RECIPE_WORK=$work VERBENA_DIR=$work/run "$verbena" run -- "$here/run.sh" "${arguments[@]}"
}
