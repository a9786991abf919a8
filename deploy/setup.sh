#!/bin/sh
# Installs the Debian or Ubuntu packages that are missing for the named needs, and nothing else.
#
#   deploy/setup.sh run|service|test|crun|arm|apps|vm|package|conformance...
#
# A program counts as present however it was installed, and apt may remove nothing,
# so Docker's own containerd and runc (the containerd.io package) are never replaced.
set -eu

cache=$(cd "$(dirname "$0")/.." && pwd)/.cache
PATH=$cache/bin:$PATH:/usr/sbin:/sbin
missing=
unpack=

have() { command -v "$1" >/dev/null 2>&1; }
installed() { dpkg-query -W -f '${Status}' "$1" 2>/dev/null | grep -q 'ok installed'; }
want() { case "$missing " in *" $1 "*) ;; *) missing="$missing $1" ;; esac; }
unpack_only() { case "$unpack " in *" $1 "*) ;; *) unpack="$unpack $1" ;; esac; }
program() { have "$1" || want "$2"; }
die() {
	echo "setup: $*" >&2
	exit 1
}

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif have sudo; then
		sudo "$@"
	else
		die "installing needs root, and sudo is missing; as root, run: apt-get install$missing"
	fi
}

# Images are built from a static busybox. Its package would replace the dynamic
# one, which the initramfs may use, so in that case it is only unpacked into .cache.
static_busybox() {
	if have busybox && ! ldd "$(command -v busybox)" >/dev/null 2>&1; then
		return
	elif installed busybox; then
		unpack_only busybox-static
	else
		want busybox-static
	fi
}

cni_plugins() {
	for dir in /opt/cni/bin /usr/lib/cni /usr/libexec/cni; do
		found=yes
		for plugin; do [ -x "$dir/$plugin" ] || found=; done
		[ -z "$found" ] || return 0
	done
	want containernetworking-plugins
}

node() {
	program containerd containerd
	program runc runc
	program iptables iptables
	program nft nftables
	program ip iproute2
	cni_plugins portmap bridge host-local # the last two for a kubelet, and for tests of --cni-conf-dir
	static_busybox
}

[ $# -gt 0 ] || die "usage: $0 run|service|test|crun|arm|apps|vm|package|conformance..."
for need; do
	case $need in
	run) node ;;
	service)
		program containerd containerd
		program runc runc
		program iptables iptables
		program nft nftables
		cni_plugins portmap
		[ -e /etc/ssl/certs/ca-certificates.crt ] || want ca-certificates
		;;
	test)
		node
		program redis-check-rdb redis-tools # which is also the server, with no service
		[ -d /usr/lib/python3/dist-packages/kubernetes ] || want python3-kubernetes
		program gcc gcc # the race detector needs cgo
		[ -e /usr/include/stdlib.h ] || want libc6-dev
		have docker-registry || unpack_only docker-registry # installing it would start a service
		;;
	crun) program crun crun ;;
	arm) program qemu-arm qemu-user ;; # which, without what it recommends, registers nothing in binfmt_misc
	apps)
		# Installing either of these would start a service.
		have promtool || unpack_only prometheus
		have sshd || unpack_only openssh-server
		installed libwrap0 || want libwrap0 # for sshd
		program ssh openssh-client
		program git git
		program tmux tmux # k9s needs a terminal
		;;
	vm)
		program qemu-system-x86_64 qemu-system-x86
		program mmdebstrap mmdebstrap
		program mke2fs e2fsprogs
		[ -e /usr/share/keyrings/debian-archive-keyring.gpg ] || want debian-archive-keyring
		static_busybox
		;;
	package) program dpkg-deb dpkg ;;
	conformance)
		node
		program curl curl
		program nc.openbsd netcat-openbsd
		program dig bind9-dnsutils
		;;
	*) die "unknown need '$need'; choose from run, service, test, crun, arm, apps, vm, package and conformance" ;;
	esac
done

[ -n "$missing$unpack" ] || exit 0
have apt-get || die "this is not Debian or Ubuntu; install the equivalents of:$missing$unpack"

[ -z "$missing" ] || echo "Installing with apt-get, as root:$missing"
[ -z "$unpack" ] || echo "Unpacking into $cache/bin:$unpack"
as_root apt-get -qq update
if [ -n "$missing" ]; then
	# shellcheck disable=SC2086 # one word a package
	as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
		apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends --no-remove $missing </dev/null
fi
if [ -n "$unpack" ]; then
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	for package in $unpack; do
		(cd "$scratch" && apt-get -qq download "$package" && dpkg-deb -x "$package"_*.deb "$package")
		mkdir -p "$cache/bin"
		find "$scratch/$package" -type f -path '*bin/*' -exec install -t "$cache/bin" {} +
	done
fi
