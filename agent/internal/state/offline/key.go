package offline

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"
)

const (
	shortestKey, longestKey = 32, 4096
	// keyPeriod is how often the key's file is read again.
	keyPeriod = 5 * time.Second
)

var (
	errNoKeyGiven = errors.New("it is encrypted, and the agent has no --secrets-key")
	errOtherKey   = errors.New("it is encrypted with another key than that of --secrets-key")
	errKeyFile    = errors.New("cannot use --secrets-key")
)

// key is AES-256-GCM. Its id tells a wrong key from a damaged file.
type key struct {
	cipher.AEAD
	id string
}

func readKey(path string) (*key, error) {
	material, err := readKeyFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errKeyFile, err)
	}
	derived, err := hkdf.Key(sha256.New, material, nil, "podherd saved secrets", 32+8)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived[:32])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &key{aead, hex.EncodeToString(derived[32:])}, err
}

func readKeyFile(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO must not hold up the agent
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	material, err := io.ReadAll(io.LimitReader(f, longestKey+1))
	if err == nil && (len(material) < shortestKey || len(material) > longestKey) {
		err = fmt.Errorf("%s must hold %d to %d random bytes", path, shortestKey, longestKey)
	}
	return material, err
}

// followKey moves the secrets to a key that has changed, or the next boot could not read them. A key whose file has gone stays in use.
func (s *Store) followKey() (changed bool) {
	next, err := readKey(s.cfg.KeyFile)
	old := s.key // only this goroutine changes it
	if err != nil || old != nil && next.id == old.id {
		return false
	}
	s.mu.Lock()
	s.key, s.noKey = next, nil
	items := slices.Collect(maps.Keys(s.items))
	s.mu.Unlock()
	for _, item := range items {
		if !item.Secret {
			continue
		}
		if data, _, err := readFile(s.path(item), item, old, nil); err == nil { // else it may be under the new key already
			s.mu.Lock()
			if h := s.items[item]; h != nil && h.pending == nil {
				h.pending = &change{data}
			}
			s.mu.Unlock()
		}
	}
	s.writePending(true)
	return true
}
