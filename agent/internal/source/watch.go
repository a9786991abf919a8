package source

import (
	"context"
	"errors"
)

// Watch publishes what is in force, once at the start and then on each change.
func Watch(ctx context.Context, cfg Config, publish func(Snapshot)) error {
	return errors.ErrUnsupported
}
