#!/bin/sh
# Packs a podherd binary into FOLDER/podherd_VERSION_ARCH.deb. It needs no root.
#
#   deploy/debian/build.sh BINARY VERSION FOLDER
#
# VERSION is what `git describe` prints.
set -eu
umask 022

die() {
	echo "package: $*" >&2
	exit 1
}

[ $# = 3 ] || die "usage: $0 BINARY VERSION FOLDER"
binary=$1
folder=$3
here=$(dirname "$0")

# apt must see a later commit as a later version: v1.2.0-3-gabc is 1.2.0+3+gabc, v1.2.0-rc1 is
# 1.2.0~rc1, and a commit with no tag before it sorts by its date, below every release.
case $2 in
v[0-9]* | [0-9]*.*) version=$(echo "${2#v}" | sed -E 's/-(alpha|beta|rc)/~\1/') ;;
*) version=0~$(git -C "$here" log -1 --format=%ct 2>/dev/null || date +%s)+$2 ;;
esac
version=$(echo "$version" | tr - +)

# The binary says what it was built for, so GOARCH=arm64 gives an arm64 package.
setting() { go version -m "$binary" | sed -n "s/.*[[:space:]]$1=//p"; }
goarch=$(setting GOARCH)
case $goarch in
amd64 | arm64 | riscv64 | s390x) arch=$goarch ;;
arm)
	case $(setting GOARM) in
	5 | *,softfloat) arch=armel ;;
	*) arch=armhf ;;
	esac
	;;
386) arch=i386 ;;
ppc64le) arch=ppc64el ;;
*) die "$binary is built for '$goarch', which has no Debian architecture here" ;;
esac

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
install -D -m 755 "$binary" "$root/usr/bin/podherd"
install -D -m 755 "$here/../systemd/stop-pods.sh" "$root/usr/lib/podherd/stop-pods"
install -D -m 644 "$here/../systemd/podherd.service" "$root/lib/systemd/system/podherd.service"
install -D -m 644 "$here/../systemd/system-slice.conf" "$root/lib/systemd/system/system.slice.d/10-podherd.conf"
install -D -m 644 "$here/../systemd/podherd.default" "$root/etc/default/podherd"
install -D -m 644 "$here/../../LICENSE" "$root/usr/share/doc/podherd/copyright"
install -d -m 755 "$root/etc/podherd/images"
install -d -m 700 "$root/etc/podherd/manifests" # they may hold Secrets

size=$(du -sk "$root" | cut -f 1)
mkdir "$root/DEBIAN"
install -m 755 "$here/postinst" "$here/prerm" "$here/postrm" "$root/DEBIAN"
install -m 644 "$here/conffiles" "$root/DEBIAN"
sed -e "s|@VERSION@|$version|" -e "s|@ARCH@|$arch|" -e "s|@SIZE@|$size|" "$here/control" >"$root/DEBIAN/control"

mkdir -p "$folder"
deb=$folder/podherd_${version}_$arch.deb
# gzip unpacks several times faster than xz on a small machine.
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$deb" >/dev/null
echo "$deb"
