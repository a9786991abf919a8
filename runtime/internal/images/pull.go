package images

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"

	"podherd/runtime/internal/images/keyring"
	"podherd/runtime/internal/images/remote"
)

const (
	// stallLimit is how long a registry may send nothing.
	stallLimit = 30 * time.Second
	// A container whose image is on the node waits newsPatience to hear of a
	// newer one, and puts up with shorter stalls while that is fetched.
	newsPatience      = 3 * time.Second
	hurriedStallLimit = 10 * time.Second
)

// Progress counts the bytes of a pull. It may be read while the pull goes on.
type Progress struct{ done, total atomic.Int64 }

// Bytes returns what has come, and what is so far known to be needed.
func (p *Progress) Bytes() (done, total int64) {
	total = p.total.Load()
	return min(p.done.Load(), total), total
}

// Pull fetches what the registry has under a name, with the node's own logins.
func (s *Store) Pull(ctx context.Context, name string, progress *Progress) (Info, error) {
	ref, err := parse(name)
	if err != nil {
		return Info{}, err
	}
	p := s.newPull(ref, nil, progress)
	local, _ := s.find(ctx, name) // one that cannot be used is fetched again
	p.local, p.always = local.ID, true
	if err := p.run(ctx); err != nil {
		return Info{}, fmt.Errorf("pull image %q: %w", name, err)
	}
	record, err := s.record(ctx, ref)
	if err != nil {
		return Info{}, err
	}
	info := s.describe(ctx, record)
	s.arrived([]Info{info})
	return info, nil
}

// pull is one attempt to bring an image up to date.
type pull struct {
	*Store
	ref      reference.Named
	session  *remote.Session
	progress *Progress
	unusable error // why some of the node's logins could not be read

	local   string // the ID of the node's copy, if it has one
	always  bool
	hurried bool      // the node's copy would do
	began   time.Time // after any wait for another pull of the image
}

func (s *Store) newPull(ref reference.Named, logins keyring.Keyring, progress *Progress) *pull {
	shared, unusable := keyring.ReadDockerConfig()
	return &pull{Store: s, ref: ref, progress: progress, unusable: unusable, began: time.Now(), session: &remote.Session{
		Image: ref, Keyring: slices.Concat(logins, shared), Patience: stallLimit, Received: func(n int64) { progress.done.Add(n) },
	}}
}

func (p *pull) run(ctx context.Context) error {
	if p.hurried {
		p.session.Patience = hurriedStallLimit
	}
	err := p.session.Try(ctx, func(ctx context.Context, resolver remotes.Resolver) error {
		if current, err := p.current(ctx, resolver); current || err != nil {
			return err
		}
		return p.turns.take(ctx, p.ref.String(), func() error {
			p.began = time.Now()
			if _, err := p.find(ctx, p.ref.String()); err == nil && !p.always {
				return nil // another pod has just pulled it
			}
			p.makeRoom(ctx)
			if err := p.conn.Retry(ctx, func() error { return p.fetch(ctx, resolver) }); err != nil {
				return err
			}
			_, err := p.find(ctx, p.ref.String())
			return err
		})
	})
	if remote.Denied(err) && p.unusable != nil {
		return fmt.Errorf("%w; %w", err, p.unusable)
	}
	return err
}

// current reports whether the node's copy is what the registry has.
func (p *pull) current(ctx context.Context, resolver remotes.Resolver) (bool, error) {
	if p.local == "" {
		return false, nil
	}
	if p.hurried {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, newsPatience, fmt.Errorf("no answer within %v", newsPatience))
		defer cancel()
	}
	_, latest, err := resolver.Resolve(ctx, p.ref.String())
	return p.local == p.ref.Name()+"@"+latest.Digest.String(), err
}

func (p *pull) fetch(ctx context.Context, resolver remotes.Resolver) error {
	snapshotter, err := p.conn.Snapshotter(ctx)
	if err != nil {
		return err
	}
	// The labels are kept, or the next start would import an older archive over this image.
	before, _ := p.conn.ImageService().Get(ctx, p.ref.String())
	return p.conn.Leased(ctx, func(ctx context.Context) error {
		image, err := p.conn.Pull(ctx, p.ref.String(), containerd.WithResolver(resolver), containerd.WithPullUnpack,
			containerd.WithPullSnapshotter(snapshotter), containerd.WithMaxConcurrentDownloads(3),
			containerd.WithPullLabels(before.Labels), containerd.WithImageHandlerWrapper(p.inspect))
		if err != nil {
			return err
		}
		return p.label(ctx, image.Name(), pulledLabel, image.Target().Digest.String())
	})
}

// inspect counts each part that is fetched. It refuses an image for another
// machine before its layers come, and before it replaces the node's copy.
func (p *pull) inspect(next images.Handler) images.Handler {
	return images.HandlerFunc(func(ctx context.Context, part imagespec.Descriptor) ([]imagespec.Descriptor, error) {
		p.progress.total.Add(part.Size)
		children, err := next.Handle(ctx, part)
		switch {
		case images.IsIndexType(part.MediaType) && len(children) == 0:
			var index imagespec.Index
			if p.decode(ctx, part, &index) == nil {
				err = checkIndex(index, err)
			}
		case images.IsConfigType(part.MediaType) && err == nil:
			var platform imagespec.Platform
			if err = p.decode(ctx, part, &platform); err == nil {
				err = checkPlatform(platform)
			}
		}
		return children, err
	})
}

func (p *pull) decode(ctx context.Context, part imagespec.Descriptor, into any) error {
	data, err := content.ReadBlob(ctx, p.conn.ContentStore(), part)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// checkIndex names the platforms of an index that lacks this node's, and otherwise returns err.
func checkIndex(index imagespec.Index, err error) error {
	var offered []string
	for _, m := range index.Manifests {
		if m.Platform == nil || platforms.Default().Match(*m.Platform) {
			return err
		} else if m.Platform.OS != "unknown" { // signatures and the like
			offered = append(offered, platforms.Format(*m.Platform))
		}
	}
	return wrongPlatform(strings.Join(offered, ", "))
}

func checkPlatform(platform imagespec.Platform) error {
	if platform.Architecture != "" && !platforms.Default().Match(platforms.Normalize(platform)) {
		return wrongPlatform(platforms.Format(platform))
	}
	return nil
}

func wrongPlatform(offered string) error {
	return fmt.Errorf("image is for %s, and this node is %s", offered, platforms.DefaultString())
}
