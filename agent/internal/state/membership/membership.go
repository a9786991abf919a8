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
	"syscall"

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

// Path is the file with the [Membership].
func (s Store) Path() string { return filepath.Join(s.Dir, "membership.json") }

// ClientPath is the file with the node's certificate and key.
func (s Store) ClientPath() string { return filepath.Join(s.Dir, "client.pem") }

// ServingPath is the file with the certificate and key for port 10250, if the cluster issues one.
func (s Store) ServingPath() string { return filepath.Join(s.Dir, "serving.pem") }

// NextServingKeyPath is the file with the key whose serving certificate is asked for, but not issued yet.
func (s Store) NextServingKeyPath() string { return filepath.Join(s.Dir, "serving-next.key") }

// ObjectsDir is the folder with the saved copies of what the cluster's pods refer to.
func (s Store) ObjectsDir() string { return filepath.Join(s.Dir, "objects") }

// ServicesDir is the folder with the cluster's Services.
func (s Store) ServicesDir() string { return filepath.Join(s.Dir, "services") }

// Load returns nil for a node that has not joined.
func (s Store) Load() (*Membership, error) {
	m, err := state.ReadJSON[Membership](s.Path())
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Lstat(s.ClientPath()); err == nil { // to take this for a leave would end the cluster's pods
			return nil, fmt.Errorf("%s is missing", s.Path())
		}
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", s.Path(), err)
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
	return state.WriteJSON(write, s.Path(), m)
}

// SaveClient replaces the node's certificate and key, in PEM.
func (s Store) SaveClient(client []byte) error { return write(s.ClientPath(), client) }

// write also takes the place of an empty folder, so that a join mends that too.
func write(path string, data []byte) error {
	_ = syscall.Rmdir(path) // if it stays in the way, the write says so
	return state.Write(path, data)
}

// Erase removes the whole folder. The Secrets and keys go first, so that a crash cannot leave one unnoticed.
func (s Store) Erase() error {
	failure := os.RemoveAll(s.ObjectsDir())
	for _, path := range []string{s.NextServingKeyPath(), s.ServingPath(), s.ClientPath(), s.Path()} {
		failure = errors.Join(failure, state.Remove(path))
	}
	if err := os.RemoveAll(s.Dir); err != nil { // which also takes what is no file, or no folder
		return errors.Join(failure, err)
	}
	return nil
}
