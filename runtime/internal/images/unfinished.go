package images

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"

	"podherd/internal/diskspace"
	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/images/remote"
)

// A pull that does not finish leaves its lease, which keeps its layers for the next attempt.
// The lease lacks daemon.OwnerLabel, so that it also outlasts a crash of the agent.
const (
	pullOwnerLabel = "podherd/pull-owner"
	pullImageLabel = "podherd/pull-image"
	// pullByUserLabel marks the lease of a pull that no manifest need ask for.
	pullByUserLabel = "podherd/pull-by-user"

	// unfinishedLifetime counts from the start of the last attempt. containerd enforces it too, even with no agent.
	unfinishedLifetime = 24 * time.Hour
	// unfinishedCheckGap is how often the leases are compared with the manifests, while there are any.
	unfinishedCheckGap = 15 * time.Second
)

// leased calls do with a lease that holds all that earlier attempts fetched. The caller has the image's lock.
func (p *pull) leased(ctx context.Context, do func(context.Context) error) error {
	service := p.conn.LeasesService()
	earlier, err := p.pullLeases(ctx)
	if err != nil {
		return err
	}
	earlier = slices.DeleteFunc(earlier, func(l leases.Lease) bool { return l.Labels[pullImageLabel] != p.ref.String() })
	labels := map[string]string{pullOwnerLabel: p.conn.Owner, pullImageLabel: p.ref.String()}
	if p.byUser {
		labels[pullByUserLabel] = "true"
	}
	defer p.noteUnfinished() // any step may leave a lease
	finishing, cancel := daemon.WithGrace(ctx)
	defer cancel()
	// A lease cannot be extended, so each attempt has a new one.
	lease, err := service.Create(finishing, leases.WithID("podherd-pull-"+rand.Text()), leases.WithLabels(labels), leases.WithExpiration(unfinishedLifetime))
	if err != nil {
		return fmt.Errorf("create lease: %w", err)
	}
	for _, old := range earlier {
		if err := p.takeOver(ctx, old, lease); err != nil {
			return fmt.Errorf("resume the last pull: %w", err)
		}
	}
	err = do(leases.WithLease(ctx, lease.ID))
	switch { // what fails here is left to releaseUnfinished
	case err == nil, diskspace.IsFull(err), len(earlier) == 0 && !p.layerBegun.Load():
		_ = service.Delete(finishing, lease)
	case errdefs.IsFailedPrecondition(err), remote.CannotResume(err):
		// A layer came out wrong, and would again if the next attempt built on its bytes.
		held, _ := service.ListResources(finishing, lease)
		for _, resource := range held {
			if resource.Type == "ingests" {
				_ = p.conn.ContentStore().Abort(finishing, resource.ID)
			}
		}
	}
	return err
}

// takeOver moves what one lease holds to another, but for a layer that a crash left half unpacked.
func (s *Store) takeOver(ctx context.Context, from, to leases.Lease) error {
	service := s.conn.LeasesService()
	held, err := service.ListResources(ctx, from)
	if err != nil {
		return daemon.IgnoreNotFound(err)
	}
	for _, resource := range held {
		if !strings.HasPrefix(resource.ID, "extract-") {
			if err := service.AddResource(ctx, to, resource); err != nil {
				return err
			}
		}
	}
	return daemon.IgnoreNotFound(service.Delete(ctx, from))
}

func (s *Store) pullLeases(ctx context.Context) ([]leases.Lease, error) {
	all, err := s.conn.LeasesService().List(ctx, fmt.Sprintf("labels.%q", pullImageLabel))
	if err != nil {
		return nil, fmt.Errorf("list leases: %w", err)
	}
	return slices.DeleteFunc(all, func(l leases.Lease) bool { return l.Labels[pullOwnerLabel] != s.conn.Owner }), nil
}

// noteUnfinished wakes tendUnfinished.
func (s *Store) noteUnfinished() {
	select {
	case s.unfinished <- struct{}{}:
	default:
	}
}

// releaseUnfinished frees the layers of the pulls that are not going on, unless keep says otherwise.
func (s *Store) releaseUnfinished(ctx context.Context, keep func(leases.Lease) bool) (someLeft bool, err error) {
	all, err := s.pullLeases(ctx)
	for _, lease := range all {
		if _, busy := s.pulling.Load(lease.Labels[pullImageLabel]); busy || keep(lease) {
			someLeft = true
		} else {
			err = errors.Join(err, daemon.IgnoreNotFound(s.conn.LeasesService().Delete(ctx, lease, leases.SynchronousDelete)))
		}
	}
	return someLeft, err
}

// tendUnfinished does nothing while no pull has left a lease. It returns when ctx ends.
func (s *Store) tendUnfinished(ctx context.Context) {
	for daemon.Sleep(ctx, unfinishedCheckGap) == nil {
		if !s.releaseAbandoned(ctx) {
			select {
			case <-ctx.Done():
			case <-s.unfinished:
			}
		}
	}
}

// releaseAbandoned frees the layers that nobody will come back for, and reports whether to look again.
func (s *Store) releaseAbandoned(ctx context.Context) (again bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	someLeft, err := s.releaseUnfinished(ctx, func(lease leases.Lease) bool {
		wanted, known := s.cfg.Wanted()
		return !known || mayResume(lease, wanted, time.Now())
	})
	return someLeft || err != nil // a lost containerd is reported elsewhere
}

func mayResume(lease leases.Lease, wanted []Use, now time.Time) bool {
	if now.Sub(lease.CreatedAt) >= unfinishedLifetime {
		return false
	}
	return lease.Labels[pullByUserLabel] != "" || slices.ContainsFunc(wanted, func(use Use) bool {
		ref, err := parse(use.Image)
		return err == nil && ref.String() == lease.Labels[pullImageLabel]
	})
}
