package keeper

import (
	"context"
	"sync"

	"podherd/runtime/internal/logs/stream"
)

// Ended is called for a run whose output has ended and that is not yet removed, whenever
// no agent is connected. It may block until ctx ends, which it does when an agent connects.
type Ended func(ctx context.Context, run stream.Run)

// unattended holds the calls of an [Ended] since an agent was last connected. The keeper's loop owns it.
type unattended struct {
	ended    Ended
	returned func()
	calls    map[string]*call // by folder name
	running  sync.WaitGroup
}

type call struct {
	ctx    context.Context // also ends when the call returns
	cancel context.CancelFunc
}

func (u *unattended) start(folder stream.Folder) error {
	if u.calls[folder.Name()] != nil {
		return nil
	}
	spec, err := folder.Spec()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	u.calls[folder.Name()] = &call{ctx, cancel}
	u.running.Go(func() {
		u.ended(ctx, spec.Run)
		cancel()
		u.returned()
	})
	return nil
}

func (u *unattended) isBusy() bool {
	for _, call := range u.calls {
		if call.ctx.Err() == nil {
			return true
		}
	}
	return false
}

func (u *unattended) cancel() {
	for _, call := range u.calls {
		call.cancel()
	}
	clear(u.calls)
}
