package change

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"podherd/agent"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/cli/inspect"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/readiness"
	"podherd/internal/apitypes"
	"podherd/internal/escape"
)

// stablePeriod is how long all must stay ready with no restart: a container with
// no readiness probe is ready for a moment even if it crashes at once.
const stablePeriod = 2 * time.Second

// noRoomPeriod leaves the agent time to read a smaller version of a file that the folder had no room for.
const noRoomPeriod = 10 * time.Second

// waiter follows an apply to its result.
type waiter struct {
	cmd     *cobra.Command
	client  *client.Client
	files   []apitypes.File
	targets []*target
	unsaved unsavedFiles
	// brief is for hooks and removals: a pod is done only once it has ended, and nothing has to stay true.
	brief bool
}

// target is a pod, a workload or a Service that must become ready, or go.
type target struct {
	cli.Ref
	action   apitypes.Action
	replaced types.UID // of the old pod, which must go first
	state    readiness.State
}

// newWaiter is called before the files are in place.
func newWaiter(cmd *cobra.Command, c *client.Client, files []apitypes.File, changes []apitypes.Change) (*waiter, error) {
	w := &waiter{cmd: cmd, client: c, files: files}
	for _, change := range changes {
		ref, awaited := cli.ParseKey(change.Object, append(kind.Set{kind.Service}, kind.PodAndWorkloads...))
		if !awaited || change.Action == apitypes.Remove {
			continue
		}
		t := &target{Ref: ref, action: change.Action}
		if w.targets = append(w.targets, t); ref.Kind == kind.Pod && t.action == apitypes.Replace {
			pod, err := c.Pod(cmd.Context(), ref.Namespace, ref.Name)
			if err != nil && !apierrors.IsNotFound(err) {
				return nil, err
			}
			t.replaced = pod.UID
		}
	}
	return w, nil
}

// waitUntilLoaded returns when the agent has acted on the files.
func (w *waiter) waitUntilLoaded(ctx context.Context) error {
	var hadRoom time.Time
	began := time.Now()
	return poll(ctx, func(ctx context.Context) (bool, error) {
		changes, err := w.client.Plan(ctx, w.files)
		if err != nil {
			return apierrors.IsConflict(err), err
		}
		_, manifests, err := w.client.Manifests(ctx)
		if err != nil {
			return false, err
		}
		if lasting, err := w.unsaved.check(manifests, w.applies); err != nil {
			return lasting, err
		}
		if !slices.ContainsFunc(changes, func(c apitypes.Change) bool { return c.Action != apitypes.Unchanged }) {
			return true, nil
		}
		noRoom := false
		for _, m := range manifests {
			if m.State == apitypes.Ignored && len(m.Notes) > 0 && w.applies(m) && time.Since(began) >= noRoomPeriod {
				return true, fmt.Errorf("the agent ignores %s", m.Notes[0])
			}
			// What was wrong with the file's previous version is listed until the agent has read this one.
			if len(m.Errors) > 0 && w.applies(m) {
				err = fmt.Errorf("the agent holds back %s", m.Errors[0])
				if noRoom = strings.HasSuffix(m.Errors[0].Message, apitypes.NoRoom); noRoom {
					break
				}
			}
		}
		if !noRoom || hadRoom.IsZero() {
			hadRoom = time.Now()
		}
		return time.Since(hadRoom) >= noRoomPeriod, err
	})
}

func (w *waiter) applies(m agent.ManifestFile) bool {
	return slices.ContainsFunc(w.files, func(f apitypes.File) bool { return f.Path == m.Path })
}

// awaits also holds for the file of a workload that only uses what is applied.
func (w *waiter) awaits(m agent.ManifestFile) bool {
	return w.applies(m) || slices.ContainsFunc(w.targets, func(t *target) bool { return slices.Contains(m.Objects, t.Key()) })
}

func (w *waiter) waitUntilReady(ctx context.Context) error {
	var since time.Time
	var restarts int32
	var disk readOnlyDisk
	err := poll(ctx, func(ctx context.Context) (bool, error) {
		_, manifests, err := w.client.Manifests(ctx)
		if err != nil {
			since = time.Time{}
			return false, err
		}
		if lasting, err := w.unsaved.check(manifests, w.awaits); err != nil {
			since = time.Time{}
			return lasting, err
		}
		all, err := w.client.Pods(ctx, "")
		done, before := err == nil, restarts
		restarts = 0
		for _, t := range w.targets {
			own := slices.DeleteFunc(slices.Clone(all), func(pod *v1.Pod) bool { return !t.has(pod) })
			if err == nil {
				err = w.update(ctx, t, own)
			}
			if t.state.Failed {
				return true, fmt.Errorf("%s %s", t.Ref, t.state.Text)
			}
			done, restarts = done && err == nil && t.state.Done, restarts+restartsOf(own)
		}
		if !done {
			if err := disk.check(ctx, w.client); err != nil {
				return true, err
			}
		}
		if !done || restarts != before || since.IsZero() {
			since = time.Now()
		}
		changed := slices.ContainsFunc(w.targets, func(t *target) bool { return t.action != apitypes.Unchanged })
		return done && (!changed || w.brief || time.Since(since) >= stablePeriod), err
	})
	if err != nil {
		w.explain(context.WithoutCancel(ctx))
	}
	return err
}

func (t *target) has(pod *v1.Pod) bool {
	if t.Kind == kind.Pod {
		return pod.Namespace == t.Namespace && pod.Name == t.Name
	}
	return t.Owns(pod)
}

func restartsOf(pods []*v1.Pod) (sum int32) {
	for _, pod := range pods {
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			sum += c.RestartCount
		}
	}
	return sum
}

// update prints a target's state if that has changed.
func (w *waiter) update(ctx context.Context, t *target, own []*v1.Pod) (err error) {
	state := readiness.State{Text: "stopping"}
	switch {
	case t.action == apitypes.Stop && len(own) == 0:
		state = readiness.State{Done: true, Text: "stopped"}
	case t.action == apitypes.Stop:
	case t.Kind == kind.Pod && (len(own) == 0 || own[0].UID == t.replaced):
		state.Text = "waiting for the new pod"
	case t.Kind == kind.Pod:
		if state = readiness.Pod(own[0]); w.brief && state.Done && own[0].Status.Phase != v1.PodSucceeded {
			state = readiness.State{Text: "running"}
		}
	default:
		if state, err = stateOf(ctx, w.client, t.Ref); err != nil {
			return err
		}
	}
	if state != t.state {
		fmt.Fprintln(w.cmd.OutOrStdout(), escape.Line(t.String()+": "+state.Text))
	}
	t.state = state
	return nil
}

// explain prints the diagnosis of each target that is not ready. If all are ready
// just now, something keeps restarting, so it prints that of every pod and workload.
func (w *waiter) explain(ctx context.Context) {
	flapping := !slices.ContainsFunc(w.targets, func(t *target) bool { return !t.state.Done })
	for _, t := range w.targets {
		if t.state.Done && (!flapping || t.Kind == kind.Service) {
			continue
		}
		if t.Kind == kind.Service {
			w.cmd.PrintErrln("\n" + escape.Line(t.String()+": "+t.state.Text))
		} else if report, err := inspect.Diagnose(ctx, w.client, t.Ref); err == nil {
			w.cmd.PrintErrln()
			_ = report.Text(w.cmd.ErrOrStderr())
		}
	}
	w.cmd.PrintErrln()
}
