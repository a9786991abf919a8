package services

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state"
)

const ledgerVersion = 1

// grant is what one Service has been given. It lasts as long as the Service.
type grant struct {
	Namespace string     `json:"namespace"`
	Name      string     `json:"name"`
	UID       types.UID  `json:"uid"`
	Created   time.Time  `json:"created"`
	ClusterIP netip.Addr `json:"clusterIP,omitzero"`
	NodePorts []nodePort `json:"nodePorts,omitempty"`
	// Doors are those that it holds, and keeps against any later claim.
	Doors []door `json:"doors,omitempty"`
}

// nodePort is the number of the Service's port of that name, or else of that protocol and port.
type nodePort struct {
	Name     string      `json:"name,omitempty"`
	Protocol v1.Protocol `json:"protocol"`
	Port     int32       `json:"port"`
	Number   int32       `json:"number"`
}

// door is a port that other machines can reach. The unspecified address stands for all of the node's.
type door struct {
	Protocol v1.Protocol    `json:"protocol"`
	At       netip.AddrPort `json:"at"`
}

type ledgerFile struct {
	Version  int     `json:"version"`
	Services []grant `json:"services"`
}

// ledger is the file of grants.
type ledger struct {
	path  string
	saved []byte
}

// load sets a damaged file aside. Little is lost with it: numbers derive from names, unless those collide.
func (l *ledger) load(logger *slog.Logger) ([]grant, error) {
	text, err := os.ReadFile(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var file ledgerFile
	if err = json.Unmarshal(text, &file); file.Version > ledgerVersion {
		return nil, fmt.Errorf("%s has format %d, from a later podherd; this one reads format %d", l.path, file.Version, ledgerVersion)
	} else if err != nil {
		logger.Warn("the record of Services' addresses is damaged, and is set aside; they are allocated again", "file", l.path, "reason", err)
		return nil, os.Rename(l.path, l.path+".damaged")
	}
	l.saved = text
	return file.Services, nil
}

func (l *ledger) save(grants []grant) error {
	text, err := json.MarshalIndent(ledgerFile{Version: ledgerVersion, Services: grants}, "", "  ")
	if text = append(text, '\n'); err != nil || bytes.Equal(text, l.saved) || l.saved == nil && len(grants) == 0 {
		return err
	}
	if err := errors.Join(state.MakeDir(filepath.Dir(l.path)), state.Write(l.path, text)); err != nil {
		return fmt.Errorf("record the Services' addresses: %w", err)
	}
	l.saved = text
	return nil
}
