#!/bin/sh
# Writes the image localhost/busybox:demo, as `docker save` would, from the static busybox on PATH.
#
#   deploy/demo/image.sh ARCHIVE
set -eu
umask 022

archive=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$work/root/bin" "$work/root/etc"
mkdir -m 1777 "$work/root/tmp"
cp "$(command -v busybox)" "$work/root/bin/busybox"
for applet in $(busybox --list); do
	[ "$applet" = busybox ] || ln -s busybox "$work/root/bin/$applet"
done
echo 'root:x:0:0::/:/bin/sh' >"$work/root/etc/passwd"
echo 'root:x:0:' >"$work/root/etc/group"
tar -C "$work/root" --owner 0 --group 0 -cf "$work/layer.tar" bin etc tmp

case $(uname -m) in
x86_64) architecture=amd64 ;;
aarch64) architecture=arm64 ;;
arm*) architecture=arm ;;
*) architecture=$(uname -m) ;;
esac
cat >"$work/config.json" <<JSON
{"os": "linux", "architecture": "$architecture", "config": {"Env": ["PATH=/bin"], "Cmd": ["sh"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -d ' ' -f 1)"]}}
JSON
echo '[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": ["localhost/busybox:demo"]}]' >"$work/manifest.json"
tar -C "$work" -cf "$archive" manifest.json config.json layer.tar
