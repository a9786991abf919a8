#!/bin/sh
# Builds the test machine into the folder $1: disk.raw, vmlinuz and initrd.
# It holds a Debian with systemd and podherd's dependencies, but not podherd.
# The tests cache the result by a hash of this file, so keep the whole recipe here.
set -eu
mkdir -p "$1"
out=$(realpath "$1")
root=$out/root

packages="
linux-image-cloud-amd64 tiny-initramfs kmod udev systemd systemd-sysv dbus qemu-guest-agent
containerd containernetworking-plugins iptables nftables ca-certificates
apparmor busybox-static e2fsprogs iproute2 make nfs-common nfs-kernel-server procps
"

# The mirror and proxy that this machine uses, if it is a Debian.
# shellcheck disable=SC2016 # apt expands the format
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
apt-config dump | grep -i '^Acquire::https\?::Proxy' >"$out/apt.conf" || true

mmdebstrap --quiet --mode=root --variant=apt --architectures=amd64 \
	--include="$(echo "$packages" | xargs)" \
	--aptopt="$out/apt.conf" \
	--dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/man/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	bookworm "$root" "deb ${mirror:-http://deb.debian.org/debian} bookworm main"

# Nothing of the building machine stays behind.
rm -f "$root/etc/apt/apt.conf.d/99mmdebstrap" "$root/etc/dpkg/dpkg.cfg.d/99mmdebstrap"
: >"$root/etc/apt/sources.list"
: >"$root/etc/resolv.conf"
echo testvm >"$root/etc/hostname"
echo '127.0.0.1 localhost testvm' >"$root/etc/hosts"
echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"

# The guest agent and the payload disk, without waiting for udev to look at every device.
mkdir "$root/payload"
cat >"$root/etc/systemd/system/test-setup.service" <<END
[Service]
ExecStartPre=mount -o ro /dev/vdb /payload
ExecStart=sh -c 'exec qemu-ga --path /dev/vport*'
[Install]
WantedBy=multi-user.target
END

# An emulated machine on a busy host can miss systemd's usual deadlines at boot.
mkdir -p "$root/etc/systemd/system.conf.d"
cat >"$root/etc/systemd/system.conf.d/slow.conf" <<END
[Manager]
DefaultTimeoutStartSec=10min
END

# Every unit costs boot time. A test that needs NFS starts it, and AppArmor is on in the kernel
# without the unit that loads Debian's own profiles.
chroot "$root" systemctl --quiet enable test-setup.service
chroot "$root" systemctl --quiet disable apparmor.service e2scrub_reap.service \
	nfs-server.service nfs-client.target nfs-blkmap.service rpcbind.service rpcbind.socket
chroot "$root" systemctl --quiet mask getty.target timers.target modprobe@.service \
	dev-hugepages.mount dev-mqueue.mount sys-kernel-debug.mount sys-kernel-tracing.mount \
	qemu-guest-agent.service systemd-binfmt.service systemd-logind.service \
	systemd-modules-load.service systemd-pstore.service systemd-random-seed.service \
	systemd-remount-fs.service systemd-sysusers.service systemd-udev-trigger.service \
	systemd-update-utmp.service systemd-update-utmp-runlevel.service systemd-user-sessions.service
find "$root/lib/systemd/system-generators" -mindepth 1 -delete

kernel=$(ls "$root/lib/modules")
chroot "$root" mktirfs -o /initrd -m no -M no --include-modules=virtio_pci,virtio_blk,virtio_console "$kernel"
mv "$root/initrd" "$out/initrd"
mv "$root/boot/vmlinuz-$kernel" "$out/vmlinuz"

truncate -s 4G "$out/disk.raw"
mke2fs -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 -d "$root" "$out/disk.raw"
rm -rf --one-file-system "$root" "$out/apt.conf"
