package images

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/diff"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"

	"podherd/runtime/internal/images/keyring"
	"podherd/runtime/internal/images/remote"
)

const (
	// resolveTimeout is how long a container whose image is on the node waits for the registry to
	// name its digest. That takes several requests, and package remote has shorter limits for each.
	resolveTimeout = 90 * time.Second

	// maxMetadataSize limits an index, a manifest or a config, each of which is read into memory.
	maxMetadataSize = 16 << 20
)

// Progress counts the bytes of a pull. It may be read while the pull goes on.
type Progress struct{ done, total atomic.Int64 }

// Bytes returns how much has been received, and how much is so far known to be needed.
func (p *Progress) Bytes() (done, total int64) {
	total = p.total.Load()
	return min(p.done.Load(), total), total
}

// Pull fetches what the registry has under a name, with the node's own credentials.
func (s *Store) Pull(ctx context.Context, name string, progress *Progress) (Info, error) {
	ref, err := parse(name)
	if err != nil {
		return Info{}, err
	}
	p := s.newPull(ref, nil, nil, progress)
	local, _ := s.find(ctx, name, false) // one that cannot be used is fetched again
	p.local, p.always, p.byUser = local.ID, true, true
	if err := p.run(ctx); err != nil {
		return Info{}, fmt.Errorf("pull image %q: %w", name, err)
	}
	record, err := s.getRecord(ctx, ref)
	if err != nil {
		return Info{}, err
	}
	info := s.infoWithSize(ctx, record)
	s.notifyArrived([]Info{info})
	return info, nil
}

// pull is one attempt to bring an image up to date.
type pull struct {
	*Store
	ref        reference.Named
	session    *remote.Session
	progress   *Progress
	layers     atomic.Int64 // whose unpacking has begun
	layerBegun atomic.Bool  // so there is something to resume
	configErr  error        // why some of the node's credentials could not be read

	local     string // the ID of the node's copy, if it has one
	always    bool
	byUser    bool
	forVolume bool
	began     time.Time // after any wait for another pull of the image
}

func (s *Store) newPull(ref reference.Named, secrets keyring.Keyring, account keyring.AccountFunc, progress *Progress) *pull {
	node, configErr := keyring.ReadDockerConfig()
	return &pull{Store: s, ref: ref, progress: progress, configErr: configErr, began: time.Now(), session: &remote.Session{
		Image: ref, Secrets: secrets, Node: node, Received: func(n int64) { progress.done.Add(n) },
		Provide: func(ctx context.Context, repository string) ([]keyring.Credential, error) {
			return s.cfg.Providers.For(ctx, repository, account)
		},
	}}
}

func (p *pull) run(ctx context.Context) error {
	err := p.session.Try(ctx, func(ctx context.Context, resolver remotes.Resolver) error {
		if current, err := p.current(ctx, resolver); current || err != nil {
			return err
		}
		return p.locks.Do(ctx, p.ref.String(), func() error {
			p.began = time.Now()
			if _, err := p.find(ctx, p.ref.String(), p.forVolume); err == nil && !p.always {
				return nil // another pod has just pulled it
			}
			p.pulling.Store(p.ref.String(), true)
			defer p.pulling.Delete(p.ref.String())
			p.collectGarbage(ctx)
			if err := withStallLimit(ctx, func() int64 { return p.progress.done.Load() + p.layers.Load() }, func(ctx context.Context) error {
				return p.conn.Retry(ctx, func() error { return p.fetch(ctx, resolver) })
			}); err != nil {
				return err
			}
			_, err := p.find(ctx, p.ref.String(), p.forVolume)
			return err
		})
	})
	if remote.Denied(err) && p.configErr != nil {
		return fmt.Errorf("%w; %w", err, p.configErr)
	}
	return err
}

// current reports whether the node's copy is what the registry has.
func (p *pull) current(ctx context.Context, resolver remotes.Resolver) (bool, error) {
	if p.local == "" {
		return false, nil
	}
	if p.session.CanFallBack {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, resolveTimeout, fmt.Errorf("no answer within %v", resolveTimeout))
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
	before, err := p.conn.ImageService().Get(ctx, p.ref.String())
	if err != nil && !errdefs.IsNotFound(err) {
		return err
	}
	countLayer := containerd.WithUnpackApplyOpts(func(context.Context, imagespec.Descriptor, *diff.ApplyConfig) error {
		p.layers.Add(1)
		return nil
	})
	return p.leased(ctx, func(ctx context.Context) error {
		image, err := p.conn.Pull(ctx, p.ref.String(), containerd.WithResolver(resolver), containerd.WithPullUnpack, containerd.WithPlatformMatcher(p.machine),
			containerd.WithPullSnapshotter(snapshotter), containerd.WithMaxConcurrentDownloads(3),
			containerd.WithPullLabels(before.Labels), containerd.WithImageHandlerWrapper(p.checkEachBlob),
			containerd.WithUnpackOpts([]containerd.UnpackOpt{countLayer}))
		if err != nil {
			return err
		}
		return p.label(ctx, image.Name(), pulledLabel, image.Target().Digest.String())
	})
}

// checkEachBlob counts each blob that is fetched. It refuses an image for another
// machine before its layers are fetched, and before it replaces the node's copy.
func (p *pull) checkEachBlob(next images.Handler) images.Handler {
	var listed atomic.Bool // an index says that the image is for this node
	return images.HandlerFunc(func(ctx context.Context, blob imagespec.Descriptor) ([]imagespec.Descriptor, error) {
		if kind := blob.MediaType; blob.Size > maxMetadataSize && (images.IsIndexType(kind) || images.IsManifestType(kind) || images.IsConfigType(kind)) {
			return nil, fmt.Errorf("its %s is larger than 16 MiB", kind)
		}
		p.progress.total.Add(blob.Size)
		if images.IsLayerType(blob.MediaType) {
			p.layerBegun.Store(true)
		}
		children, err := next.Handle(ctx, blob)
		switch {
		case images.IsIndexType(blob.MediaType) && len(children) == 0:
			var index imagespec.Index
			if p.decode(ctx, blob, &index) == nil {
				err = p.machine.checkIndex(index, err)
			}
		case images.IsManifestType(blob.MediaType):
			listed.Store(blob.Platform != nil)
		case images.IsConfigType(blob.MediaType) && err == nil && !listed.Load() && !p.forVolume:
			var platform imagespec.Platform
			if err = p.decode(ctx, blob, &platform); err == nil {
				err = p.machine.checkConfig(platform)
			}
		}
		return children, err
	})
}

func (p *pull) decode(ctx context.Context, blob imagespec.Descriptor, into any) error {
	data, err := content.ReadBlob(ctx, p.conn.ContentStore(), blob)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}
