package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
)

// archiveLabel says which version of which file an image came from.
const archiveLabel = "podherd/archive"

// ImportDir imports the archives in dir that have changed since their last
// import. A bad one is logged and skipped.
func (s *Store) ImportDir(ctx context.Context, dir string) {
	log := s.conn.Logger
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Error("cannot read the images folder", "reason", err)
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if !isArchive(entry.Name()) {
			log.Warn("ignoring a file in the images folder: its name does not end in .tar, .tar.gz, .tgz or .tar.zst", "file", path)
		} else if err := s.conn.Retry(ctx, func() error { return s.importFile(ctx, path) }); err != nil && ctx.Err() == nil {
			log.Error("cannot import an image archive", "file", path, "reason", err)
		}
	}
}

func isArchive(name string) bool {
	name = strings.ToLower(name)
	return strings.HasSuffix(name, ".tar") || strings.HasSuffix(name, ".tar.gz") || strings.HasSuffix(name, ".tgz") || strings.HasSuffix(name, ".tar.zst")
}

func (s *Store) importFile(ctx context.Context, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	version := fmt.Sprintf("%s %d %d", info.Name(), info.Size(), info.ModTime().UnixNano())
	if done, err := s.conn.ImageService().List(ctx, fmt.Sprintf("labels.%q==%q", archiveLabel, version)); err != nil || len(done) > 0 {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	stream, err := compression.DecompressStream(file)
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	var imported []images.Image
	if err := s.conn.Leased(ctx, func(ctx context.Context) (err error) {
		imported, err = s.conn.Import(ctx, stream, containerd.WithSkipMissing())
		return err
	}); err != nil {
		return err
	}
	if len(imported) == 0 {
		return errors.New("it holds no named image; save the image by its name and tag")
	}
	for _, image := range imported {
		if _, err := s.Get(ctx, image.Name); err != nil {
			return fmt.Errorf("image %s: %w", image.Name, err)
		}
	}
	for _, image := range imported {
		image.Labels = map[string]string{archiveLabel: version}
		if _, err := s.conn.ImageService().Update(ctx, image, "labels."+archiveLabel); err != nil {
			return err
		}
		s.conn.Logger.Info("imported an image", "image", image.Name, "file", path)
	}
	return nil
}
