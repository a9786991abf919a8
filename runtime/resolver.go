package runtime

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/sandbox"
	"podherd/runtime/internal/volumes"
)

// maxResolverSize is more than any resolv.conf that is made for a pod.
const maxResolverSize = 4 << 20

// resolverPaths returns a pod's resolv.conf, and a copy that containers cannot reach, which shows whether they have changed it.
func (r *Runtime) resolverPaths(pod *v1.Pod) (mounted, original string) {
	mounted = r.dataPath(pod.UID, "etc", "resolv.conf")
	return mounted, mounted + ".original"
}

func (r *Runtime) clusterDNS() (servers []string) {
	all := r.cfg.NameServers
	if all == nil && r.cfg.ClusterDNS != nil {
		all = []netip.Addr{r.cfg.ClusterDNS()}
	}
	for _, server := range all {
		if server.IsValid() {
			servers = append(servers, server.String())
		}
	}
	return servers
}

func (r *Runtime) domain() string { return cmp.Or(r.cfg.ClusterDomain, podspec.ClusterDomain) }

// resolverFiles ends with the usual ones, since a cluster's setting may name a file that only its other nodes have.
func (r *Runtime) resolverFiles() []string {
	if r.cfg.ResolvConf == nil {
		return sandbox.ResolverFiles
	} else if *r.cfg.ResolvConf == "" {
		return nil
	}
	return append([]string{*r.cfg.ResolvConf}, sandbox.ResolverFiles...)
}

func (r *Runtime) nodeResolver(hostNetwork bool) sandbox.Resolver {
	return sandbox.NodeResolver(r.resolverFiles(), hostNetwork)
}

// writeResolver makes a new sandbox's resolv.conf.
func (r *Runtime) writeResolver(pod *v1.Pod, report Report) error {
	cluster := r.clusterDNS()
	// Locked before the node's file is read, or a change of it could be missed.
	return r.resolvers.Do(context.Background(), string(pod.UID), func() error {
		resolver, warning := sandbox.PodResolver(pod, r.nodeResolver(pod.Spec.HostNetwork), cluster, r.domain())
		if warning != "" {
			report(v1.EventTypeWarning, "DNSConfigForming", warning)
		}
		mounted, original := r.resolverPaths(pod)
		// A debug pod may hold a lease on the old one.
		return errors.Join(os.RemoveAll(mounted), writeFile(mounted, resolver.String(), 0o644), writeFile(original, resolver.String(), 0o600))
	})
}

// FollowResolver keeps the resolv.conf of running pods in step with the node's, until ctx ends.
// It leaves alone a file that a container has changed. It tells updated how many it has rewritten.
func (r *Runtime) FollowResolver(ctx context.Context, pods func() []*v1.Pod, updated func(count int)) {
	var last string
	var failing bool
	sandbox.WatchFiles(ctx, r.resolverFiles(), func() bool {
		node := map[bool]sandbox.Resolver{true: r.nodeResolver(true), false: r.nodeResolver(false)} // by hostNetwork
		now := node[true].String() + "\n" + node[false].String()
		if now == last && !failing {
			return true
		}
		cluster, count, failed := r.clusterDNS(), 0, false
		for _, pod := range pods() {
			err := r.resolvers.Do(ctx, string(pod.UID), func() error {
				changed, err := r.updateResolver(pod, node[pod.Spec.HostNetwork], cluster)
				if changed {
					count++
				}
				return err
			})
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				if failed = true; now != last {
					r.warn(pod, "DNSConfigForming", "Cannot update /etc/resolv.conf, and will try again: "+err.Error())
				}
			}
		}
		if last, failing = now, failed; count > 0 {
			updated(count)
		}
		return !failing
	})
}

func (r *Runtime) updateResolver(pod *v1.Pod, node sandbox.Resolver, cluster []string) (changed bool, err error) {
	if !r.sandbox(pod).Exists() {
		return false, nil
	}
	mounted, original := r.resolverPaths(pod)
	before, err := readResolver(original)
	if errors.Is(err, fs.ErrNotExist) && r.resolverSeemsUnchanged(pod) {
		if before, err = readResolver(mounted); err == nil {
			// In one step: a part of it would say that a container has changed the file.
			if err = writeFile(original+".draft", before, 0o600); err == nil {
				err = os.Rename(original+".draft", original)
			}
		}
	}
	if err != nil {
		return false, err
	}
	if len(cluster) == 0 { // the last agent's server may still be answering
		cluster = sandbox.ClusterServer(pod, before)
	}
	resolver, _ := sandbox.PodResolver(pod, node, cluster, r.domain()) // what is left out was reported at the pod's start
	want := resolver.String()
	if want == before {
		return false, nil
	}
	current, err := readResolver(mounted)
	if err != nil || current != before && current != want {
		return false, err
	}
	if err := overwrite(mounted, current, want); err != nil {
		return false, err
	}
	return current != want, overwrite(original, before, want)
}

// resolverSeemsUnchanged is for the pod of an earlier release, which kept no original. It wrote
// the hostname file just before, and no container starts as soon after as this.
func (r *Runtime) resolverSeemsUnchanged(pod *v1.Pod) bool {
	mounted, _ := r.resolverPaths(pod)
	resolver, err := os.Stat(mounted)
	hostname, hostnameErr := os.Stat(r.dataPath(pod.UID, "etc", "hostname"))
	return err == nil && hostnameErr == nil && resolver.ModTime().Sub(hostname.ModTime()) < 50*time.Millisecond
}

func readResolver(path string) (string, error) {
	file, err := volumes.OpenFile(path, os.O_RDONLY, 0)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(io.LimitReader(file, maxResolverSize))
	return string(text), errors.Join(err, file.Close())
}

// overwrite keeps the inode, which containers have mounted. It covers the old text in
// one write, so that no reader finds the file empty and a full disk is seldom in the way.
func overwrite(path, old, text string) error {
	file, err := volumes.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err = file.WriteString(text + strings.Repeat("\n", max(0, len(old)-len(text)))); err == nil {
		err = file.Truncate(int64(len(text)))
	}
	return errors.Join(err, file.Close())
}
