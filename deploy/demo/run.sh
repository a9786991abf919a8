#!/bin/sh
# The body of `make run`: runs the example pod on a private containerd until Ctrl-C, then removes it all.
# Its folders, bridge and subnet are its own, so it can run beside an installed podherd.
#
#   deploy/demo/run.sh PODHERD      (as root)
set -eu

podherd=$1
here=$(dirname "$0")
name=podherd-demo
data=/var/lib/$name
run=/run/$name
subnet=10.87.0
forwarding=/proc/sys/net/ipv4/ip_forward

say() { printf '\n==> %s\n\n' "$*"; }
die() {
	echo "demo: $*" >&2
	exit 1
}

[ "$(id -u)" = 0 ] || die "containers need root; use make run"
mkdir -p $run
exec 9>$run/demo.lock # the agent locks the folder itself
flock -n 9 || die "another demo is running"
# A demo that was killed has left the value from before it here.
[ -e $run/ip_forward ] || cat $forwarding >$run/ip_forward

# Whoever else has a bridge by now may have come to rely on forwarding.
other_bridges() { ip -o link show type bridge | cut -d ' ' -f 2 | grep -vx "$name:" || :; }
bridges_before=$(other_bridges)

clean_up() {
	rm -rf "$manifests"
	if grep -q -e " $run/" -e " $data/" /proc/mounts || ip link show $name >/dev/null 2>&1; then
		die "the agent ended before it had stopped the pod; to clear up, make run again and press Ctrl-C"
	fi
	if [ "$(other_bridges)" = "$bridges_before" ]; then cat $run/ip_forward >$forwarding; fi
	rm -rf --one-file-system $data $run
	# Shims and runc put these outside the private containerd's own folders.
	rmdir /run/containerd/runc/$name 2>/dev/null || :
	[ -e /run/containerd/containerd.sock ] || rmdir /run/containerd/runc /run/containerd/s /run/containerd 2>/dev/null || :
}

agent=
stopping=
stop() {
	[ -z "$stopping" ] || return 0
	stopping=yes
	[ -z "$agent" ] || kill -TERM "$agent" 2>/dev/null || :
	say "Stopping: the app first, then the sidecars in reverse" || :
}

manifests=$(mktemp -d -t $name.XXXXXX)
trap clean_up EXIT
trap stop INT TERM HUP
cp "$here/../examples/web.yaml" "$manifests"
chown -R "${SUDO_UID:-0}:${SUDO_GID:-0}" "$manifests"
mkdir -p $data/images
"$here/image.sh" $data/images/busybox.tar

cat <<TEXT

Edit the pod:   $manifests/web.yaml
Look at it:     ${SUDO_UID:+sudo }$podherd --socket $run/podherd.sock get pods
                (or: describe pod web, logs web -c access-log, get events)
Stop it:        Ctrl-C

TEXT

[ -z "$stopping" ] || exit 0
# Ctrl-C hits a whole process group, and make and sudo may each pass it on.
# In a session of its own, the agent gets the one signal that stop sends.
setsid "$podherd" agent --private-containerd --drain-on-exit \
	--manifests "$manifests" --images $data/images --state-dir $data/state --log-dir $data/log/pods \
	--run-dir $run --socket $run/podherd.sock --api-address 127.0.0.1:0 --containerd-namespace $name \
	--bridge $name --pod-subnet $subnet.0/24 --service-subnet 10.87.1.0/24 9<&- &
agent=$!

ready_address() {
	"$podherd" --socket $run/podherd.sock get pods web -o wide 2>/dev/null |
		grep -E '^web +([0-9]+)/\1 +Running' | grep -Eo "$subnet\.[0-9]+"
}

shown=
while [ -z "$stopping" ] && kill -0 $agent 2>/dev/null; do
	if address=$(ready_address) && [ "$address" != "$shown" ]; then
		shown=$address
		say "The pod is ready: curl http://$address:8080/"
	fi
	sleep 0.5 || :
done

# A signal cuts a wait short, so wait until the agent has really gone.
while :; do
	status=0
	wait $agent || status=$?
	kill -0 $agent 2>/dev/null || exit $status
done
