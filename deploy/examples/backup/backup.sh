#!/bin/sh
# Backs up a podherd node into a new folder. docs/guides/backup.md describes it.
#
#   backup.sh [--live] FOLDER [PATH...]
#
# Pods are stopped during the copy, unless --live is given. Each PATH is copied too.
set -eu
umask 077 # the backup holds Secrets and keys

fail() {
	echo "backup.sh: $*" >&2
	exit 1
}

drain=yes
if [ "${1-}" = --live ]; then
	drain=
	shift
fi
case ${1-} in '' | -*) fail "usage: backup.sh [--live] FOLDER [PATH...]" ;; esac
folder=${1%/}
shift
[ ! -e "$folder" ] || fail "$folder exists; name a new folder"
for path; do
	case $path in /*) ;; *) fail "$path is not an absolute path" ;; esac
	[ -e "$path" ] || fail "$path does not exist"
done
set -- /etc/podherd /var/lib/podherd "$@"
[ ! -e /etc/default/podherd ] || set -- "$@" /etc/default/podherd

# A PersistentVolume keeps its data where its manifest says.
claims=$(podherd claims ls)
echo "$claims" | while read -r namespace name status location _; do
	case $status in Bound | Released) ;; *) continue ;; esac
	for path; do
		case $location/ in "${path%/}"/*) continue 2 ;; esac
	done
	echo "backup.sh: warning: claim $namespace/$name is left out, because no PATH holds $location" >&2
done

# The folder gets its name only once it is whole.
draft=$(mktemp -d "$folder.unfinished.XXXXXX")
drained=
finish() {
	[ -z "$drained" ] || podherd uncordon
	rm -rf "$draft"
}
trap finish EXIT
trap 'exit 1' HUP INT TERM

export_images() {
	images=$(ctr --namespace podherd images ls --quiet) || return
	[ -n "$images" ] || return 0
	# Without --local, which 1.6 neither has nor needs, containerd 2's ctr can cut the archive short and still succeed.
	in_client=$(ctr images export --help | grep -o -m 1 -e --local) || true
	# shellcheck disable=SC2086 # one word for each image
	ctr --namespace podherd images export $in_client "$draft/images.tar" $images &&
		tar --list --file "$draft/images.tar" index.json >/dev/null
}
# The data matters more, so it is copied even if this fails.
has_images=yes
export_images || {
	has_images=
	rm -f "$draft/images.tar"
}

# A node that was drained already stays so.
nodes=$(podherd get nodes)
if [ -n "$drain" ] && ! echo "$nodes" | grep -q SchedulingDisabled; then
	drained=yes
	podherd drain
fi

# What is left out belongs to this machine, or is made again. tar exits with 1
# if a file changes meanwhile, as the agent's list of events may.
tar --create --file "$draft/node.tar" --absolute-names --numeric-owner --xattrs --acls --sparse --anchored \
	--exclude "$draft" \
	--exclude /etc/podherd/images \
	--exclude /var/lib/podherd/containerd \
	--exclude /var/lib/podherd/manifests/mounts \
	--exclude /var/lib/podherd/node.json \
	--exclude /var/lib/podherd/poddata \
	--exclude /var/lib/podherd/reserve \
	"$@" || [ $? -eq 1 ]

sync --file-system "$draft"
mv "$draft" "$folder"
[ -n "$has_images" ] || fail "$folder has the data but no images"
echo "backed up to $folder"
