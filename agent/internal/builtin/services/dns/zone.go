// Package dns is the pods' name server: a process of its own, so that names
// resolve while the agent is down. The agent replaces a file, the [Zone], and
// the server looks at that file for each query. A server of another build hands
// its sockets to its successor, so an upgrade loses no query.
//
// [Serve] is the server and [Process] the agent's side; both block until their
// context ends. Read [Zone] first, then answer.go.
package dns

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"podherd/lifecycle/podspec"
)

// Domain is the zone's usual root.
const Domain = podspec.ClusterDomain + "."

// ServerName is the server's name in the zone's SOA record.
const ServerName = serverLabels + Domain

const serverLabels = "ns.dns."

const zoneVersion = 1

// Zone is all that the server knows.
type Zone struct {
	Version int `json:"version"`
	// Loaded is false until the Services are known.
	Loaded bool `json:"loaded"`
	// Domain, if set, is another root. It ends in a dot.
	Domain string `json:"domain,omitempty"`
	// Only the node itself, Subnet and Pods get answers. Pods gives each address's namespace.
	Subnet netip.Prefix          `json:"subnet,omitzero"`
	Pods   map[netip.Addr]string `json:"pods,omitempty"`
	// Names are in lower case, and end in a dot.
	Names map[string]Records `json:"names,omitempty"`
}

func (z *Zone) root() string { return cmp.Or(z.Domain, Domain) }

// Records are those of one name.
type Records struct {
	A     []netip.Addr `json:"a,omitempty"`
	SRV   []Target     `json:"srv,omitempty"`
	PTR   []string     `json:"ptr,omitempty"`
	CNAME string       `json:"cname,omitempty"`
}

// Target is where a named port is served.
type Target struct {
	Name string `json:"name"`
	Port uint16 `json:"port"`
}

func zonePath(dir string) string { return filepath.Join(dir, "zone.json") }

// cachedFile is a file that is parsed again when it has changed.
type cachedFile[T any] struct {
	path  string
	parse func(*os.File) (T, bool)

	mu    sync.Mutex
	file  *os.File // kept open, so that no later file has its inode
	seen  os.FileInfo
	value T
}

// current keeps the last good value if the file is missing or bad.
func (f *cachedFile[T]) current() T {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, err := os.Stat(f.path)
	if err != nil || f.seen != nil && os.SameFile(now, f.seen) && now.ModTime().Equal(f.seen.ModTime()) && now.Size() == f.seen.Size() {
		return f.value
	}
	file, err := os.Open(f.path)
	if err != nil {
		return f.value
	}
	_ = f.file.Close()
	f.file = file
	f.seen, _ = file.Stat()
	if value, good := f.parse(file); good {
		f.value = value
	}
	return f.value
}

func parseZone(file *os.File) (zone Zone, good bool) {
	if json.NewDecoder(file).Decode(&zone) != nil || zone.Version != zoneVersion {
		return zone, false
	}
	// A name with names below it exists. Resolvers may take its absence for theirs.
	for name := range zone.Names {
		for _, above, _ := strings.Cut(name, "."); strings.HasSuffix(above, zone.root()); _, above, _ = strings.Cut(above, ".") {
			if _, listed := zone.Names[above]; !listed {
				zone.Names[above] = Records{}
			}
		}
	}
	return zone, true
}
