// Package images gets images onto the node and answers questions about them.
// Read [Store.Ensure] first, then pull.go; gc.go says what may be removed,
// and unfinished.go what a failed pull keeps.
// An image counts only once all of it is synced to disk.
//
// Calls wait for a containerd that is down. A pull or an import may take any
// time while it makes progress, and only pods that need the same image wait for it.
package images

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/opencontainers/image-spec/identity"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"k8s.io/utils/lru"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/images/keyring"
	"podherd/runtime/internal/keylock"
)

// Config connects the store to the rest of the agent.
type Config struct {
	// GCHigh and GCLow, if set, are the percentages of the disk at which garbage collection starts and ends.
	GCHigh, GCLow int
	// Wanted lists the images to keep. None is removed while that is not known.
	Wanted func() (uses []Use, known bool)
	// Arrived is called when the user has imported or pulled an image.
	Arrived func()
	// Providers may be nil.
	Providers *keyring.Providers
}

// Store is safe for concurrent use.
type Store struct {
	conn    *daemon.Conn
	cfg     Config
	machine machine
	locks   keylock.Locks // keeps many pods from doing the same work at once
	waiters sync.Map      // the cancel function of each Ensure, and its image
	diskLow atomic.Bool   // the disk was low after the last collection
	cache   *lru.Cache    // each kind of answer has its own type of key

	pulling    sync.Map      // the names of the images that are being fetched
	unfinished chan struct{} // a pull may have left its lease
}

// NewStore returns the images of conn's namespace.
func NewStore(conn *daemon.Conn, cfg Config) *Store {
	if cfg.Wanted == nil {
		cfg.Wanted = func() ([]Use, bool) { return nil, true }
	}
	if cfg.Arrived == nil {
		cfg.Arrived = func() {}
	}
	return &Store{conn: conn, cfg: cfg, machine: thisMachine(), cache: lru.New(512), unfinished: make(chan struct{}, 1)}
}

// Image is an unpacked image.
type Image struct {
	Name string // in full, as containerd has it
	ID   string // the repository and the digest
	// Snapshot is the top layer, on which a container's own is made.
	Snapshot string
	Config   imagespec.ImageConfig

	handle   containerd.Image
	platform imagespec.Platform // as its config has it
}

// Files returns an image that is on the node, unpacking it if need be. It fails
// with errdefs.ErrNotFound if the image, or a part of it, is missing.
func (s *Store) Files(ctx context.Context, name string) (Image, error) { return s.get(ctx, name, true) }

// get is Files, but unless the image is for a volume it refuses one that cannot run here.
func (s *Store) get(ctx context.Context, name string, forVolume bool) (Image, error) {
	image, err := s.Inspect(ctx, name)
	if err == nil && !forVolume && !images.IsIndexType(image.handle.Target().MediaType) {
		err = s.machine.checkConfig(image.platform)
	}
	if err != nil {
		return Image{}, err
	}
	return image, s.unpack(ctx, image.handle, image.Snapshot)
}

// Inspect is Files without the check that the image is unpacked.
func (s *Store) Inspect(ctx context.Context, name string) (Image, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return Image{}, err
	}
	record, err := s.getRecord(ctx, ref)
	if err != nil {
		return Image{}, err
	}
	image := containerd.NewImageWithPlatform(s.conn.Client, record, s.machine)
	config, err := cached(s.cache, image.Target().Digest, func() (imagespec.Image, error) { return image.Spec(ctx) })
	if err != nil {
		return Image{}, err
	}
	top := identity.ChainID(config.RootFS.DiffIDs).String()
	return Image{Name: record.Name, ID: ref.Name() + "@" + image.Target().Digest.String(), Snapshot: top, Config: config.Config, handle: image, platform: config.Platform}, nil
}

func (s *Store) unpack(ctx context.Context, image containerd.Image, top string) error {
	snapshotter, err := s.conn.Snapshotter(ctx)
	if err != nil {
		return err
	}
	if _, err := s.conn.SnapshotService(snapshotter).Stat(ctx, top); !errdefs.IsNotFound(err) {
		return err
	}
	return s.locks.Do(ctx, top, func() error {
		return s.conn.Leased(ctx, func(ctx context.Context) error {
			if err := image.Unpack(ctx, snapshotter); err != nil {
				return fmt.Errorf("unpack: %w", err)
			}
			return nil
		})
	})
}

// cached remembers an answer that does not change, such as one that depends only on an image's content.
func cached[K comparable, V any](cache *lru.Cache, key K, find func() (V, error)) (V, error) {
	known, _ := cache.Get(key)
	if value, ok := known.(V); ok {
		return value, nil
	}
	value, err := find()
	if err == nil {
		cache.Add(key, value)
	}
	return value, err
}
