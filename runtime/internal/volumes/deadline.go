package volumes

import (
	"context"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sync/singleflight"
)

// reachTimeout bounds one look at a path, since a stop of the pod has to wait for it.
const reachTimeout = 10 * time.Second

// looks keeps a dead mount from taking another thread at each try.
var looks singleflight.Group

// reach fails if the filesystem that holds path does not answer. Any answer will do.
func reach(ctx context.Context, path string, stat func(string) (fs.FileInfo, error)) error {
	select {
	case <-looks.DoChan(path, func() (any, error) { return stat(path) }):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(reachTimeout):
		return fmt.Errorf("%s did not answer within %v; is it on a dead mount?", path, reachTimeout)
	}
}
