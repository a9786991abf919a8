package files

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/state"
)

// record is the saved form of one file's last good version. It holds decoded
// objects, so a release with stricter rules still runs them.
type record struct {
	Format  int           `json:"format"`
	Path    string        `json:"path"`
	Digest  string        `json:"digest,omitempty"`
	Objects []savedObject `json:"objects"`
	// Later has the objects of all but the firstKinds. The first release passes over it, and would take an unknown kind for damage.
	Later []savedObject `json:"laterObjects,omitempty"`
}

var firstKinds = []string{
	"Pod", "ConfigMap", "Service", "Secret", "PersistentVolumeClaim", "PersistentVolume", "PriorityClass", "RuntimeClass",
	"Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob",
}

type savedObject struct {
	Line    int             `json:"line"`
	Object  json.RawMessage `json:"object"`
	Created time.Time       `json:"created,omitzero"`
}

// store keeps one record for each file that has current objects.
type store struct {
	dir   string
	saved map[string]*onDisk // by the record's name
	// unreadable has the records that may be whole, but could not be read.
	unreadable map[string]error
}

type onDisk struct {
	version
	sum [sha256.Size]byte
	// behind says that the last write failed, after which either version may be there.
	behind bool
}

func recordName(path string) string {
	sum := sha256.Sum256([]byte(path))
	return hex.EncodeToString(sum[:16]) + ".json"
}

// openStore reads the records and changes nothing; the next save clears away damaged ones.
func openStore(dir string, log *slog.Logger) (*store, []version, error) {
	s := &store{dir: dir, saved: map[string]*onDisk{}, unreadable: map[string]error{}}
	paths, err := state.ReadDir(dir)
	if err != nil {
		return nil, nil, fmt.Errorf("read saved manifests: %w", err)
	}
	var versions []version
	for _, path := range paths {
		name := filepath.Base(path)
		if strings.HasSuffix(name, ".json"+state.Draft) {
			s.saved[name] = &onDisk{}
		}
		if !strings.HasSuffix(name, ".json") {
			continue
		}
		var v version
		data, err := os.ReadFile(path)
		if err == nil {
			v, err = decodeRecord(path, data)
		}
		switch {
		case errors.Is(err, state.ErrNewer):
			return nil, nil, err
		case state.Unreadable(err):
			s.unreadable[name] = err
		case err != nil:
			log.Warn("a saved manifest is damaged; the file in the folder counts alone", "file", path, "reason", err)
		default:
			versions = append(versions, v)
		}
		s.saved[name] = &onDisk{version: v, sum: sha256.Sum256(data)}
	}
	return s, versions, nil
}

// neededFor returns the read error of a record without which a scan does not tell all that should run.
// The record of a file that is good, or gone, is not needed.
func (s *store) neededFor(scan map[string]scanResult) error {
	for path, seen := range scan {
		for name, err := range s.unreadable {
			if seen.failure != "" || seen.maybeFolder || name == recordName(path) && (seen.busy || len(seen.content.Errors) > 0) {
				return err
			}
		}
	}
	return nil
}

// CheckSaved returns the error with which [Watch] would refuse the saved state. It changes nothing.
func CheckSaved(cfg Config) error {
	_, _, err := openStore(cfg.StateDir, slog.New(slog.DiscardHandler))
	return err
}

func decodeRecord(path string, data []byte) (version, error) {
	var r record
	if err := cmp.Or(state.CheckFormat(path, data), state.Corrupt(json.Unmarshal(data, &r))); err != nil {
		return version{}, err
	} else if r.Path == "" {
		return version{}, state.Corrupt(errors.New("it has no path"))
	}
	v := version{path: r.Path, digest: r.Digest}
	for _, saved := range slices.Concat(r.Objects, r.Later) {
		value, err := manifest.Restore(saved.Object)
		if err != nil {
			return version{}, state.Corrupt(err)
		}
		v.objects = append(v.objects, manifest.Object{Value: value, Line: saved.Line})
		if saved.Created.IsZero() {
			saved.Created = modified(path) // the first release saved none
		}
		v.created = append(v.created, saved.Created)
	}
	return v, nil
}

func modified(path string) time.Time {
	if info, err := os.Stat(path); err == nil {
		return info.ModTime().UTC()
	}
	return time.Time{}
}

func encodeRecord(v version) ([]byte, error) {
	r := record{Format: state.Format, Path: v.path, Digest: v.digest}
	for i, o := range v.objects {
		data, err := json.Marshal(o.Value)
		if err != nil {
			return nil, err
		}
		list := &r.Later
		if slices.Contains(firstKinds, o.Value.GetObjectKind().GroupVersionKind().Kind) {
			list = &r.Objects
		}
		*list = append(*list, savedObject{Line: o.Line, Object: data, Created: v.created[i]})
	}
	return json.Marshal(r)
}

// save syncs what differs from the disk. What fails is tried by the next call.
func (s *store) save(versions map[string]version) error {
	var writes errgroup.Group
	writes.SetLimit(16) // syncs that overlap share one commit of the journal
	wanted := map[string]bool{}
	for _, v := range versions {
		name := recordName(v.path)
		wanted[name] = true
		if s.saved[name] == nil {
			s.saved[name] = &onDisk{}
		}
		if disk := s.saved[name]; disk.behind || disk.digest != v.digest || !slices.Equal(disk.objects, v.objects) || !slices.EqualFunc(disk.created, v.created, time.Time.Equal) {
			writes.Go(func() error { return s.write(name, v, disk) })
		}
	}
	err := writes.Wait()
	// Removals come second, so that a crash finds a moved object twice rather than never.
	unsaved := map[string]bool{}
	for _, v := range versions {
		if s.saved[recordName(v.path)].behind {
			for _, o := range v.objects {
				unsaved[o.Key()] = true
			}
		}
	}
	for name, disk := range s.saved {
		if wanted[name] || slices.ContainsFunc(disk.objects, func(o manifest.Object) bool { return unsaved[o.Key()] }) {
			continue
		}
		if failed := state.Remove(filepath.Join(s.dir, name)); failed == nil {
			delete(s.saved, name)
		} else if err == nil {
			err = failed
		}
	}
	return err
}

func (s *store) write(name string, v version, disk *onDisk) error {
	data, err := encodeRecord(v)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(data)
	if sum != disk.sum || disk.behind {
		disk.behind = true
		if err := state.Write(filepath.Join(s.dir, name), data); err != nil {
			return err
		}
	}
	*disk = onDisk{version: v, sum: sum}
	return nil
}
