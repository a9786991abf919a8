package volumes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
)

// nfsTimeout bounds one try, since a stop of the pod has to wait for it.
const nfsTimeout = 15 * time.Second

func mountNFS(ctx context.Context, source *v1.NFSVolumeSource, options []string, dir string) error {
	program, err := exec.LookPath("mount.nfs")
	if err != nil {
		if program, err = exec.LookPath("/sbin/mount.nfs"); err != nil {
			return errors.New("the node has no mount.nfs; install nfs-common or nfs-utils")
		}
	}
	if err := makeMountPoint(dir, true); err != nil {
		return err
	}
	export := source.Server + ":" + source.Path
	if address, err := netip.ParseAddr(source.Server); err == nil && address.Is6() {
		export = "[" + source.Server + "]:" + source.Path
	}
	options = append([]string{"retry=0"}, options...) // the pod's own retries say why it waits
	if source.ReadOnly {
		options = append(options, "ro")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, nfsTimeout, fmt.Errorf("the server did not answer within %v", nfsTimeout))
	defer cancel()
	cmd := exec.CommandContext(ctx, program, export, dir, "-o", strings.Join(options, ","))
	cmd.WaitDelay = time.Second // it may start rpc.statd, which keeps the output open
	// Killed, it may still be stuck in the kernel.
	c := &deadline.Work{Path: dir, Name: export, Timeout: nfsTimeout + 5*time.Second}
	return c.Run(context.WithoutCancel(ctx), func(deadline.Step) error {
		output, err := cmd.CombinedOutput()
		switch {
		case err == nil || errors.Is(err, exec.ErrWaitDelay):
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("mount %s: %w", export, context.Cause(ctx))
		}
		return fmt.Errorf("mount %s: %w: %s", export, err, strings.Join(strings.Fields(string(output)), " "))
	})
}
