package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/output"
	"podherd/cmd/podherd/internal/readiness"
)

// steadiness is how long all must stay ready with no restart: a container with
// no readiness probe is ready for a moment even if it crashes at once.
const steadiness = 2 * time.Second

// watcher follows an apply to its result.
type watcher struct {
	cmd   *cobra.Command
	agent *client.Client
	files []client.File
	goals []*goal
}

// goal is a pod, a workload or a Service that must become ready, or go.
type goal struct {
	subject
	action   string
	replaced types.UID // of the pod that must make way
	state    readiness.State
}

// newWatcher is called before the files are in place.
func newWatcher(cmd *cobra.Command, agent *client.Client, files []client.File, changes []client.Change) (*watcher, error) {
	w := &watcher{cmd: cmd, agent: agent, files: files}
	for _, change := range changes {
		s, awaited := subjectOfKey(change.Object, append([]kind{services}, runningKinds...)...)
		if !awaited || change.Action == "remove" {
			continue
		}
		g := &goal{subject: s, action: change.Action}
		if w.goals = append(w.goals, g); s.kind == pods && g.action == "replace" {
			pod, err := agent.Pod(cmd.Context(), s.namespace, s.name)
			if err != nil && !apierrors.IsNotFound(err) {
				return nil, err
			}
			g.replaced = pod.UID
		}
	}
	return w, nil
}

// poll goes on through errors, since the agent may be restarting. It reports the last if ctx ends.
func poll(ctx context.Context, ended func(context.Context) (bool, error)) error {
	for {
		done, err := ended(context.WithoutCancel(ctx))
		if done {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), err)
		case <-time.After(progressPeriod):
		}
	}
}

func (w *watcher) awaitInForce(ctx context.Context) error {
	return poll(ctx, func(ctx context.Context) (bool, error) {
		changes, err := w.agent.Plan(ctx, w.files)
		if err != nil || !slices.ContainsFunc(changes, func(c client.Change) bool { return c.Action != "unchanged" }) {
			return err == nil || apierrors.IsConflict(err), err
		}
		verdicts, err := w.agent.Manifests(ctx)
		for _, v := range verdicts {
			// What was wrong with the file's previous version is listed until the agent has read this one.
			if len(v.Errors) > 0 && slices.ContainsFunc(w.files, func(f client.File) bool { return f.Path == v.Path }) {
				err = fmt.Errorf("the agent holds back %s", v.Errors[0])
			}
		}
		return false, err
	})
}

func (w *watcher) awaitReady(ctx context.Context) error {
	var since time.Time
	var restarts int32
	err := poll(ctx, func(ctx context.Context) (bool, error) {
		all, err := w.agent.Pods(ctx, "", "")
		done, before := err == nil, restarts
		restarts = 0
		for _, g := range w.goals {
			own := slices.DeleteFunc(slices.Clone(all), func(pod *v1.Pod) bool { return !g.has(pod) })
			if err == nil {
				err = w.update(ctx, g, own)
			}
			if g.state.Failed {
				return true, fmt.Errorf("%s %s", g.subject, g.state.Text)
			}
			done, restarts = done && err == nil && g.state.Done, restarts+restartsOf(own)
		}
		if !done || restarts != before || since.IsZero() {
			since = time.Now()
		}
		changed := slices.ContainsFunc(w.goals, func(g *goal) bool { return g.action != "unchanged" })
		return done && (!changed || time.Since(since) >= steadiness), err
	})
	if err != nil {
		w.explain(context.WithoutCancel(ctx))
	}
	return err
}

func (g *goal) has(pod *v1.Pod) bool {
	if g.kind == pods {
		return pod.Namespace == g.namespace && pod.Name == g.name
	}
	return pod.Namespace == g.namespace && belongsTo(pod, g.kind, g.name)
}

func restartsOf(pods []*v1.Pod) (sum int32) {
	for _, pod := range pods {
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			sum += c.RestartCount
		}
	}
	return sum
}

// update prints a goal's state if that has changed.
func (w *watcher) update(ctx context.Context, g *goal, own []*v1.Pod) (err error) {
	state := readiness.State{Text: "stopping"}
	switch {
	case g.action == "stop" && len(own) == 0:
		state = readiness.State{Done: true, Text: "stopped"}
	case g.action == "stop":
	case g.kind == pods && (len(own) == 0 || own[0].UID == g.replaced):
		state.Text = "waiting for the new pod"
	case g.kind == pods:
		state = readiness.Pod(own[0])
	default:
		if state, err = progressOf(ctx, w.agent, g.kind, g.namespace, g.name); err != nil {
			return err
		}
	}
	if state != g.state {
		fmt.Fprintln(w.cmd.OutOrStdout(), output.Escape(g.String()+": "+state.Text))
	}
	g.state = state
	return nil
}

// explain prints the diagnosis of what is not ready or, if all is so only for moments, of all.
func (w *watcher) explain(ctx context.Context) {
	flapping := !slices.ContainsFunc(w.goals, func(g *goal) bool { return !g.state.Done })
	for _, g := range w.goals {
		if g.state.Done && (!flapping || g.kind == services) {
			continue
		}
		if g.kind == services {
			w.cmd.PrintErrln("\n" + output.Escape(g.String()+": "+g.state.Text))
		} else if report, err := diagnose(ctx, w.agent, g.subject); err == nil {
			w.cmd.PrintErrln()
			_ = report.Text(w.cmd.ErrOrStderr())
		}
	}
	w.cmd.PrintErrln()
}
