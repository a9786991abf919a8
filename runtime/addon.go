package runtime

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/network"
	"podherd/runtime/internal/sandbox"
)

// Cluster is what the pods' network needs to know of the node's cluster.
type Cluster struct {
	// CutOff says that the API server has been away for a while. A pod whose plugins fail is then attached without them.
	CutOff bool
	// LastAnswer is zero until the API server has answered this agent.
	LastAnswer time.Time
	// NodeIP and PodCIDR are the Node's IPv4 ones, as it was last seen.
	NodeIP  netip.Addr
	PodCIDR netip.Prefix
}

// WithoutAddOn reports whether a pod was attached without the add-on's plugins.
func (r *Runtime) WithoutAddOn(pod *v1.Pod) bool { return r.network.IsRouted(string(pod.UID)) }

// NetworkReady returns why pods cannot have a network yet, which only a [Config.NetworkAddOn] can cause. It does not block.
func (r *Runtime) NetworkReady() error {
	if !r.cfg.NetworkAddOn {
		return nil
	}
	return r.network.Ready()
}

// sharedNetns is in the one folder of network namespaces that add-ons mount into their own pods.
func sharedNetns(pod *v1.Pod) string { return "/var/run/netns/cni-" + string(pod.UID) }

// connect returns a pod's addresses, one for each family.
func (r *Runtime) connect(ctx context.Context, pod *v1.Pod, report Report) ([]string, error) {
	attachment := r.attachment(pod)
	attachment.Warn = func(reason, message string) { report(v1.EventTypeWarning, reason, message) }
	if r.cfg.NetworkAddOn {
		path := sharedNetns(pod)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o400)); err != nil {
			return nil, err
		} else if err := unix.Mount(attachment.Netns, path, "", unix.MS_BIND, ""); err != nil {
			return nil, fmt.Errorf("pin the network namespace at %s: %w", path, err)
		}
		resolver, _ := sandbox.PodResolver(pod, r.nodeResolver(false), r.clusterDNS(), r.domain())
		attachment.Netns = path
		attachment.Details = &network.Details{Annotations: pod.Annotations, CgroupPath: r.cgroups.PlainPath(string(pod.UID), ""), DNS: network.DNS(resolver)}
	}
	return r.network.Attach(ctx, attachment)
}

// disconnect undoes as much of connect as was done.
func (r *Runtime) disconnect(ctx context.Context, pod *v1.Pod) error {
	attachment, path := r.attachment(pod), sharedNetns(pod)
	if sandbox.Pinned(path) {
		attachment.Netns = path
	}
	if err := r.network.Detach(ctx, attachment); err != nil {
		return err
	} else if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	_ = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // if it is still mounted, the removal fails
	if err := os.Remove(path); err != nil {                      // as when "ip netns" has covered the folder with a mount of its own
		r.cfg.Logger.Warn("a pod's network namespace stays until the next boot", "reason", err)
	}
	return nil
}

// canAttach is like NetworkReady, but a node that is cut off does without its add-on.
func (r *Runtime) canAttach() error {
	if !r.cfg.NetworkAddOn {
		return nil
	}
	return r.network.CanAttach()
}
