#!/usr/bin/env bash
# Samba's smbclient puts a file on Linux's SMB Direct server, and gets it back the same. The server
# is ksmbd, in the tests' QEMU guest. Samba has no RDMA, so bridge.c stands between them, on Verbena.
# It needs root and a checkout. The first run compiles ksmbd from Debian's kernel source.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

# No message may be larger than the server can put together from SMB Direct's fragments.
start_server() {
	cat >"$PEER_DIR/ksmbd.conf" <<-END
		[global]
		smb2 max write = 128K
		smb2 max trans = 128K
		smb2 max read = 128K
		[share]
		path = /dev/shm
		read only = no
	END
	ksmbd.adduser -a root -p verbena -i "$PEER_DIR/users" -c "$PEER_DIR/ksmbd.conf" >>server.log 2>&1
	guest "mkdir -p /run/lock
		modprobe ksmbd && setsid -f ksmbd.mountd -n -c $PEER_DIR/ksmbd.conf -u $PEER_DIR/users >$PEER_DIR/log 2>&1" >>server.log
	await "the server" server_listens
}

server_listens() {
	[[ $(guest rdma resource show cm_id) == *LISTEN*:445* ]]
}

bridge_listens() {
	[[ $(ss -Hltn sport 4450) ]]
}

# smb COMMAND
smb() {
	local way=(-I 127.0.0.1 -p 4450)
	$rdma || way=(-I 10.77.0.2)
	smbclient //guest/share "${way[@]}" -s /dev/null -U root%verbena -t 120 -c "$1" >>client.log 2>&1
}

job() {
	start_server
	./bridge 4450 10.77.0.2 445 2>bridge.log &
	trap 'kill $!; cp "$PEER_DIR/console.log" .' EXIT
	await "the bridge" bridge_listens
	smb 'put sent file'
	[[ $(guest 'sha256sum </dev/shm/file') == "$(sha256sum <sent)" ]] || fail "the file arrived changed"
	smb 'get file received'
	cmp sent received || fail "the file came back changed"
	say "$(stat -c %s sent) bytes went across and came back the same"
	sed -nE "s/^(putting|getting) file.*average (.*)\)/$recipe: \1: \2/p" client.log
}

linux_peer=$here/../../tests/tools/linux-peer
((EUID == 0)) || fail "the guest's network needs root"
[[ -x $linux_peer ]] || fail "needs tests/tools/linux-peer: run it from a checkout"
! $one_host || fail "--one-host cannot be: the server is in the guest"
need_debian smbclient ksmbd-tools gcc make librdmacm-dev qemu-system-x86 busybox-static cpio kmod \
	xz-utils libelf1 iproute2 socat
gcc -O2 -pthread -o bridge "$here/bridge.c" -lrdmacm -libverbs
head -c "$(by_size 4000001 64000001)" /dev/urandom >sent
prove job "$(stat -c %s sent)" "$linux_peer" --ksmbd "$verbena" run --dir "$work/run" --netdev wire0
