// Package membership keeps what makes this machine a Node of a cluster: the
// cluster's address and CA, the node's credential, and the cluster's settings
// for its nodes. Calls block on the disk. Read [Membership] first.
package membership

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"podherd/agent/internal/state"
)

// Membership is a stored format: add fields, and change none.
type Membership struct {
	Format   int    `json:"format"`
	Server   string `json:"server"`
	CA       string `json:"ca"` // PEM
	NodeName string `json:"nodeName"`
	// Kubeconfig is the path of a credential that the user provides. Server and CA then follow that file.
	Kubeconfig string `json:"kubeconfig,omitempty"`
	// KubeletConfig is the cluster's KubeletConfiguration as it was at the join, in YAML.
	KubeletConfig string `json:"kubeletConfig,omitempty"`
}

// Store is a folder that only a joined node has.
type Store struct{ Dir string }

// In returns the store in an agent's state folder.
func In(stateDir string) Store { return Store{filepath.Join(stateDir, "cluster")} }

func (s Store) path() string { return filepath.Join(s.Dir, "membership.json") }

// ClientPath is the file with the node's certificate and key.
func (s Store) ClientPath() string { return filepath.Join(s.Dir, "client.pem") }

// Load returns nil for a node that has not joined.
func (s Store) Load() (*Membership, error) {
	m, err := state.ReadJSON[Membership](s.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", s.path(), err)
	}
	return &m, nil
}

// Save writes the membership last, so that a node that has one also has its credential. client is nil with a Kubeconfig.
func (s Store) Save(m Membership, client []byte) error {
	if client != nil {
		if err := s.SaveClient(client); err != nil {
			return err
		}
	}
	m.Format = state.Format
	return state.WriteJSON(state.Write, s.path(), m)
}

// SaveClient replaces the node's certificate and key, in PEM.
func (s Store) SaveClient(client []byte) error { return state.Write(s.ClientPath(), client) }

// Erase removes the whole folder. The credential goes first, so that a crash cannot leave it unnoticed.
func (s Store) Erase() error {
	if err := errors.Join(state.Remove(s.ClientPath()), state.Remove(s.path())); err != nil {
		return err
	}
	return os.RemoveAll(s.Dir)
}
