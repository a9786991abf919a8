package offline

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"podherd/agent/internal/state"
)

const secretPrefix = "secret-"

// file is a stored format: add fields, and change none.
type file struct {
	Format int       `json:"format"`
	Name   string    `json:"name"`
	At     time.Time `json:"at"`
	// It has either Data and its Sum, or Sealed and the ID of its Key.
	Data   []byte `json:"data,omitempty"`
	Sum    string `json:"sum,omitempty"`
	Sealed []byte `json:"sealed,omitempty"`
	Key    string `json:"key,omitempty"`
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// path tells a secret by its name, so that even a damaged one can be erased.
func (s *Store) path(item Item) string {
	name := digest([]byte(item.Name)) + ".json"
	if item.Secret {
		name = secretPrefix + name
	}
	return filepath.Join(s.cfg.Dir, name)
}

func isSecretFile(path string) bool { return strings.HasPrefix(filepath.Base(path), secretPrefix) }

// writeFile seals a secret together with its name, so that one file cannot stand in for another.
func writeFile(path string, item Item, data []byte, k *key) error {
	f := file{Format: state.Format, Name: item.Name, At: time.Now().UTC()}
	if item.Secret && k != nil {
		f.Sealed, f.Key = k.Seal(nil, nil, data, []byte(item.Name)), k.id
	} else {
		f.Data, f.Sum = data, digest(data)
	}
	return state.WriteJSON(state.Write, path, f)
}

// readFile is told why there is no key, if there should be one.
func readFile(path string, item Item, k *key, noKey error) (data []byte, f file, err error) {
	switch f, err = state.ReadJSON[file](path); {
	case err != nil:
		return nil, f, err
	case f.Name != item.Name || f.Sealed == nil && f.Sum != digest(f.Data):
		return nil, f, state.Corrupt(errors.New("its name or checksum is wrong"))
	case f.Sealed == nil:
		return f.Data, f, nil
	case k == nil:
		return nil, f, cmp.Or(noKey, errNoKeyGiven)
	case f.Key != k.id:
		return nil, f, errOtherKey
	}
	data, err = k.Open(nil, nil, f.Sealed, []byte(item.Name))
	return data, f, state.Corrupt(err)
}
