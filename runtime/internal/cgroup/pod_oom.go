package cgroup

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"time"
)

// oomExitWindow is how long after a kill was noticed the other containers that it hit may exit.
const oomExitWindow = time.Second

// PodOOMKills follows each pod's count of kills by the kernel, on cgroup v2. systemd removes a container's own count
// with its last process, and containerd may send no event if it was the pods' or the machine's memory that ran out.
// It is safe for concurrent use. A nil one counts nothing.
type PodOOMKills struct {
	driver Driver
	root   fs.FS

	mu   sync.Mutex
	pods map[string]oomCount // by UID
}

type oomCount struct {
	kills int64
	rose  time.Time // when it was last seen to
}

// CountOOMKills returns nil where a pod's count leaves out its containers.
func (d Driver) CountOOMKills() *PodOOMKills {
	if !d.V2 || !d.Memory {
		return nil
	}
	return &PodOOMKills{driver: d, root: os.DirFS(mountPoint), pods: map[string]oomCount{}}
}

func (k *PodOOMKills) read(uid string) (kills int64) {
	text, _ := fs.ReadFile(k.root, path.Join(".", k.driver.podPath(uid), "memory.events")) // the cgroup may have gone
	_, rest, _ := strings.Cut(string(text), "\noom_kill ")
	_, _ = fmt.Sscan(rest, &kills)
	return kills
}

// Watch counts a pod's kills from now on, unless they are counted already.
func (k *PodOOMKills) Watch(uid string) {
	if k == nil {
		return
	}
	kills := k.read(uid)
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, known := k.pods[uid]; !known {
		k.pods[uid] = oomCount{kills: kills}
	}
}

// Explain reports whether a kill can explain an exit at that time. It must be
// called for each of the pod's exits, so that no kill is left for a later one.
func (k *PodOOMKills) Explain(uid string, exit time.Time) bool {
	if k == nil {
		return false
	}
	kills := k.read(uid)
	k.mu.Lock()
	defer k.mu.Unlock()
	count, known := k.pods[uid]
	if known && kills > count.kills {
		count = oomCount{kills, time.Now()}
		k.pods[uid] = count
	}
	return !count.rose.IsZero() && exit.Before(count.rose.Add(oomExitWindow))
}

// Forget is for a pod whose cgroup is removed.
func (k *PodOOMKills) Forget(uid string) {
	if k != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.pods, uid)
	}
}
