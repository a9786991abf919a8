package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"

	"podherd/runtime/internal/daemon"
)

// Import reads what "docker save" writes, or an OCI archive, compressed or
// not. If an image in it cannot run here, no name on the node changes.
func (s *Store) Import(ctx context.Context, archive io.Reader) (imported []Info, err error) {
	var before []images.Image
	if err := s.conn.Retry(ctx, func() (err error) {
		before, err = s.conn.ImageService().List(ctx)
		return err
	}); err != nil {
		return nil, err
	}
	err = s.conn.Leased(ctx, func(ctx context.Context) error {
		if err := s.addToLease(ctx, before); err != nil {
			return err
		}
		records, err := s.read(ctx, archive)
		if err != nil {
			return err
		}
		for _, record := range records {
			if err := s.unpackImported(ctx, record.Name); err != nil {
				return errors.Join(fmt.Errorf("image %s: %w", record.Name, err), s.rollBack(context.WithoutCancel(ctx), records, before))
			}
			info := s.infoWithSize(ctx, record)
			info.Imported = true
			imported = append(imported, info)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.notifyArrived(imported)
	return imported, nil
}

// addToLease keeps the content of images under ctx's lease, even if they lose their names.
func (s *Store) addToLease(ctx context.Context, records []images.Image) error {
	id, _ := leases.FromContext(ctx)
	for _, record := range records {
		if err := s.conn.LeasesService().AddResource(ctx, leases.Lease{ID: id}, leases.Resource{Type: "content", ID: record.Target.Digest.String()}); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) read(ctx context.Context, archive io.Reader) ([]images.Image, error) {
	stream, err := compression.DecompressStream(archive)
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Close() }()
	var records []images.Image
	counted := &countingReader{Reader: stream}
	err = withStallLimit(ctx, counted.bytes.Load, func(ctx context.Context) (err error) {
		records, err = s.conn.Import(ctx, counted, containerd.WithSkipMissing(), containerd.WithImageRefTranslator(fullName),
			containerd.WithImportPlatform(importable{s.machine}))
		return err
	})
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New(`the archive is cut short, or is not one that "docker save" writes`)
	case errors.Is(err, images.ErrEmptyWalk):
		return nil, errors.New("the archive holds no image for this node's platform")
	case err != nil:
		return nil, fmt.Errorf("read the archive: %w", err)
	case len(records) == 0:
		return nil, errors.New("the archive holds no named image; save the image by its name and tag")
	}
	return records, nil
}

// fullName completes the name in an OCI archive. A tag alone names nothing.
func fullName(name string) string {
	ref, err := reference.ParseDockerRef(name)
	if err != nil || !strings.ContainsAny(name, ":/") {
		return ""
	}
	return ref.String()
}

// unpackImported unpacks an imported image, and exempts it from garbage collection.
func (s *Store) unpackImported(ctx context.Context, name string) error {
	if _, err := s.get(ctx, name, false); errdefs.IsNotFound(err) {
		return fmt.Errorf("the archive lacks a part of it for this node's platform: %w", err)
	} else if err != nil {
		return err
	}
	return s.label(ctx, name, pulledLabel, "")
}

func (s *Store) rollBack(ctx context.Context, changed, before []images.Image) (failed error) {
	for _, record := range changed {
		var err error
		if i := slices.IndexFunc(before, func(old images.Image) bool { return old.Name == record.Name }); i >= 0 {
			_, err = s.conn.ImageService().Update(ctx, before[i])
		} else {
			err = s.conn.ImageService().Delete(ctx, record.Name)
		}
		failed = errors.Join(failed, daemon.IgnoreNotFound(err))
	}
	return failed
}
