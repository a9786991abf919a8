package services

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state"
)

// allocation is what one Service has been given. It lasts as long as the Service.
type allocation struct {
	Namespace string     `json:"namespace"`
	Name      string     `json:"name"`
	UID       types.UID  `json:"uid"`
	Created   time.Time  `json:"created"`
	ClusterIP netip.Addr `json:"clusterIP,omitzero"`
	NodePorts []nodePort `json:"nodePorts,omitempty"`
	// External are the ports that it holds, and keeps against whoever asks later.
	External []externalPort `json:"doors,omitempty"`
}

// nodePort is the number of the Service's port of that name, or else of that protocol and port.
type nodePort struct {
	Name     string      `json:"name,omitempty"`
	Protocol v1.Protocol `json:"protocol"`
	Port     int32       `json:"port"`
	Number   int32       `json:"number"`
}

// externalPort is a port that other machines can reach. The unspecified address stands for all of the node's.
type externalPort struct {
	Protocol v1.Protocol    `json:"protocol"`
	At       netip.AddrPort `json:"at"`
}

type allocationsFile struct {
	Version  int          `json:"version"`
	Services []allocation `json:"services"`
}

// savedAllocations is the file that holds them.
type savedAllocations struct {
	path  string
	saved []allocation
}

// load sets aside a file that it cannot use. Even without its copy little is lost: numbers derive from names, unless those collide.
func (f *savedAllocations) load(logger *slog.Logger) ([]allocation, error) {
	file, fromCopy, err := state.ReadJSONOrCopy[allocationsFile](logger, f.path, f.path+".damaged")
	switch {
	case fromCopy:
		return file.Services, nil
	case err == nil:
		f.saved = file.Services
	case errors.Is(err, state.ErrNewer):
		return nil, err
	case !errors.Is(err, fs.ErrNotExist):
		state.Quarantine(logger, f.path, f.path+".damaged", fmt.Errorf("the Services' addresses are allocated again: %w", err))
	}
	return f.saved, nil
}

func (f *savedAllocations) save(all []allocation) error {
	if slices.EqualFunc(all, f.saved, allocation.equal) {
		return nil
	}
	text, err := json.MarshalIndent(allocationsFile{Version: state.Format, Services: all}, "", "  ")
	if err == nil {
		err = state.Write(f.path, append(text, '\n'))
	}
	if err != nil {
		return fmt.Errorf("record the Services' addresses: %w", err)
	}
	state.KeepCopy(f.path)
	f.saved = all
	return nil
}

func (a allocation) equal(b allocation) bool {
	return a.UID == b.UID && a.ClusterIP == b.ClusterIP && slices.Equal(a.NodePorts, b.NodePorts) && slices.Equal(a.External, b.External)
}
