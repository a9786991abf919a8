#!/bin/sh
# Stops every pod in order, then the service, and leaves no bridge, rule or log keeper.
# Removing podherd runs this; a plain `systemctl stop` would leave the pods running.
set -eu
unit=podherd.service

# A podherd that is broken must still be removable.
give_up() {
	echo "podherd: $1, so any pods that are running stay until the next reboot; see journalctl -u podherd" >&2
	systemctl stop $unit || true
	exit 0
}

[ -d /run/systemd/system ] || exit 0

if ! systemctl --quiet is-active $unit; then
	# Only the agent can stop pods in order, but it need not start if it has not run since boot.
	if [ ! -d /run/podherd ] && ! systemctl --quiet is-active podherd.slice; then
		systemctl stop $unit || true
		exit 0
	fi
	systemctl start $unit || give_up "the service does not start"
fi

# The process itself says where its run folder is, however the flag reached it.
pid=$(systemctl show --value --property=MainPID $unit)
[ -r "/proc/$pid/cmdline" ] || give_up "the service does not stay up"
run_dir=$(tr '\0' '\n' <"/proc/$pid/cmdline" | awk '
	BEGIN { dir = "/run/podherd" }
	previous == "--run-dir" { dir = $0 }
	/^--run-dir=/ { dir = substr($0, length("--run-dir=") + 1) }
	{ previous = $0 }
	END { print dir }')

echo "podherd: stopping all pods"
touch "$run_dir/drain-on-exit" || give_up "$run_dir is not writable"
systemctl stop $unit
