package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"

	"podherd/internal/sorting"
	"podherd/runtime/internal/daemon"
)

// pulledLabel holds the digest that was pulled. An image without it, or that
// another tool has since pointed elsewhere, may be the only copy there is.
const pulledLabel = "podherd/pulled"

// Info describes an image on the node.
type Info struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
	Size   int64  `json:"size"` // in bytes, as packed
	// Imported is true of all that podherd did not pull itself.
	Imported bool      `json:"imported"`
	Updated  time.Time `json:"updated"`
	UsedBy   []string  `json:"usedBy,omitempty"`
}

// id is the repository and the digest.
func (i Info) id() string {
	ref, err := reference.ParseDockerRef(i.Name)
	if err != nil {
		return i.Digest
	}
	return ref.Name() + "@" + i.Digest
}

// Use is a reason to keep an image.
type Use struct {
	Image string // as written
	By    string // as in "pod/default/web"
}

// The errors that a bad request causes.
var (
	ErrInvalid  = errors.New("invalid")
	ErrNotFound = errors.New("not on this node")
	ErrInUse    = errors.New("in use")
)

func parse(name string) (reference.Named, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return nil, fmt.Errorf("image name %q is %w: %w", name, ErrInvalid, err)
	}
	return ref, nil
}

// getRecord finds an image by its name or, given a digest, under any tag of its repository.
func (s *Store) getRecord(ctx context.Context, ref reference.Named) (images.Image, error) {
	record, err := s.conn.ImageService().Get(ctx, ref.String())
	digested, ok := ref.(reference.Digested)
	if !ok || !errdefs.IsNotFound(err) {
		return record, err
	}
	same, listErr := s.conn.ImageService().List(ctx, fmt.Sprintf("target.digest==%q", digested.Digest()))
	for _, other := range same {
		if infoOf(other).id() == ref.String() {
			return other, nil
		}
	}
	return record, cmp.Or(listErr, err)
}

func (s *Store) label(ctx context.Context, name, key, value string) error {
	_, err := s.conn.ImageService().Update(ctx, images.Image{Name: name, Labels: map[string]string{key: value}}, "labels."+key)
	return err
}

func infoOf(record images.Image) Info {
	digest := record.Target.Digest.String()
	return Info{Name: record.Name, Digest: digest, Imported: record.Labels[pulledLabel] != digest, Updated: record.UpdatedAt}
}

func (s *Store) infoWithSize(ctx context.Context, record images.Image) Info {
	info := infoOf(record)
	info.Size, _ = containerd.NewImageWithPlatform(s.conn.Client, record, s.machine).Size(ctx) // only for display
	return info
}

// List returns the images by name.
func (s *Store) List(ctx context.Context) (all []Info, err error) {
	err = s.conn.Retry(ctx, func() error {
		records, err := s.conn.ImageService().List(ctx)
		if err != nil {
			return err
		}
		uses, err := s.uses(ctx)
		all = nil
		for _, record := range records {
			info := s.infoWithSize(ctx, record)
			info.UsedBy = uses.of(info)
			all = append(all, info)
		}
		return err
	})
	sorting.Sort(all, func(a, b Info) int { return cmp.Compare(a.Name, b.Name) })
	return all, err
}

// uses is who needs each image, by its full name.
type uses struct{ named, containers map[string][]string }

func (s *Store) uses(ctx context.Context) (uses, error) {
	u := uses{map[string][]string{}, map[string][]string{}}
	wanted, known := s.cfg.Wanted()
	if !known {
		return u, errors.New("the manifests have not been read yet, so it is not known which images they need")
	}
	for _, use := range wanted {
		if ref, err := reference.ParseDockerRef(use.Image); err == nil {
			u.named[ref.String()] = append(u.named[ref.String()], use.By)
		}
	}
	containers, err := s.conn.ContainerService().List(ctx)
	for _, c := range containers {
		u.containers[c.Image] = append(u.containers[c.Image], "container/"+c.ID)
	}
	return u, err
}

// of names containers only if no pod uses the image.
func (u uses) of(image Info) []string {
	users := slices.Concat(u.named[image.Name], u.named[image.id()])
	if len(users) == 0 {
		users = u.containers[image.Name]
	}
	return slices.Compact(slices.Sorted(slices.Values(users)))
}

// Remove deletes an image that nothing uses.
func (s *Store) Remove(ctx context.Context, name string) (removed Info, err error) {
	err = s.conn.Retry(ctx, func() error {
		// Other tools store names that are not in full.
		record, err := s.conn.ImageService().Get(ctx, name)
		if ref, invalid := parse(name); errdefs.IsNotFound(err) && invalid != nil {
			return invalid
		} else if errdefs.IsNotFound(err) {
			record, err = s.getRecord(ctx, ref)
		}
		if errdefs.IsNotFound(err) {
			return fmt.Errorf("image %q is %w", name, ErrNotFound)
		} else if err != nil {
			return err
		}
		removed = s.infoWithSize(ctx, record)
		return s.remove(ctx, removed)
	})
	return removed, err
}

// remove checks the uses again, and returns once the space is free.
func (s *Store) remove(ctx context.Context, image Info) error {
	uses, err := s.uses(ctx)
	if err != nil {
		return err
	}
	if users := uses.of(image); len(users) > 0 {
		return fmt.Errorf("image %q is %w by %s", image.Name, ErrInUse, strings.Join(users, ", "))
	}
	return daemon.IgnoreNotFound(s.conn.ImageService().Delete(ctx, image.Name, images.SynchronousDelete()))
}
