#!/bin/sh
# Installs podherd as a systemd service without a package, or removes it again.
#
#   deploy/install.sh install BINARY
#   deploy/install.sh uninstall
#
# Installing again is an upgrade, and restarts no pod.
set -eu

systemd=$(dirname "$0")/systemd
binary=/usr/local/bin/podherd
unit=/usr/local/lib/systemd/system/podherd.service
slice=/usr/local/lib/systemd/system/system.slice.d/10-podherd.conf

die() {
	echo "install: $*" >&2
	exit 1
}

check_machine() {
	[ "$(id -u)" = 0 ] || die "this needs root"
	[ -d /run/systemd/system ] ||
		die "systemd is not running this machine; start 'podherd agent' from your init system instead"
	if dpkg-query -W -f '${Status}' podherd 2>/dev/null | grep -q 'ok installed'; then
		die "podherd is installed as a package here; upgrade or remove it with apt"
	fi
}

install_service() {
	# By rename, so that the service never finds half a binary.
	install -D -m 755 "$1" $binary.new
	mv $binary.new $binary
	sed "s|^ExecStart=/usr/bin/podherd|ExecStart=$binary|" "$systemd/podherd.service" |
		install -D -m 644 /dev/stdin $unit
	install -D -m 644 "$systemd/system-slice.conf" $slice
	[ -e /etc/default/podherd ] || install -D -m 644 "$systemd/podherd.default" /etc/default/podherd
	[ -e /etc/podherd/images ] || install -d -m 755 /etc/podherd/images
	# Manifests may hold Secrets.
	[ -e /etc/podherd/manifests ] || install -d -m 700 /etc/podherd/manifests

	systemctl daemon-reload
	systemctl --quiet enable podherd.service
	systemctl restart podherd.service || die "the service did not start; run 'podherd doctor' as root"
	echo "podherd is running. Put manifests in /etc/podherd/manifests."
}

uninstall_service() {
	[ -e $unit ] || {
		echo "podherd is not installed."
		return
	}
	"$systemd/stop-pods.sh"
	systemctl --quiet disable podherd.service
	rm -f $unit $slice $binary
	systemctl daemon-reload
	echo "podherd is removed. Its data stays in /etc/podherd, /var/lib/podherd and /var/log/pods."
}

case $#:${1-} in
2:install)
	check_machine
	install_service "$2"
	;;
1:uninstall)
	check_machine
	uninstall_service
	;;
*) die "usage: $0 install BINARY | uninstall" ;;
esac
