#!/bin/sh
# Restores what backup.sh made, on a machine whose agent is stopped and has nothing to lose.
# docs/guides/backup.md describes it.
#
#   restore.sh FOLDER
set -eu

fail() {
	echo "restore.sh: $*" >&2
	exit 1
}

[ $# -eq 1 ] || fail "usage: restore.sh FOLDER"
folder=$1
[ -f "$folder/node.tar" ] || fail "$folder has no node.tar"

# An agent holds this lock while it runs, and none can start while the restore has it.
install -d -m 700 /var/lib/podherd
exec 9</var/lib/podherd
flock --nonblock 9 || fail "the agent is running; stop it first: systemctl stop podherd"
for used in /etc/podherd/manifests /var/lib/podherd/volumes /var/lib/podherd/pods; do
	[ ! -d "$used" ] || [ -z "$(find "$used/" -mindepth 1 -maxdepth 1 ! -name lost+found)" ] ||
		fail "$used is not empty; restore only on a new machine"
done

tar --list --absolute-names --file "$folder/node.tar" >/dev/null || fail "$folder/node.tar is damaged; nothing was changed"

# The agent imports the images before it starts any pod.
if [ -f "$folder/images.tar" ]; then
	install -D -m 600 "$folder/images.tar" /etc/podherd/images/restored.tar
fi
tar --extract --file "$folder/node.tar" --absolute-names --numeric-owner --same-permissions \
	--xattrs --xattrs-include '*' --acls --keep-directory-symlink
sync --file-system /var/lib/podherd /etc/podherd
echo "restored; start the agent: systemctl start podherd"
