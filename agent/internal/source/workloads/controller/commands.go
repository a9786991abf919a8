package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/source/workloads/rules"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

func refused(format string, args ...any) error {
	return apitypes.Conflict("refused: " + fmt.Sprintf(format, args...))
}

func podKey(pod *v1.Pod) rules.Key {
	return rules.Key{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name}
}

// resolve finds the one thing that has the name: it exists, or is stopped.
func (c *Controller) resolve(name apitypes.Target) (rules.Key, error) {
	var found []rules.Key
	for _, kind := range append([]string{"Pod"}, kinds...) {
		key := rules.Key{Kind: kind, Namespace: name.Namespace, Name: name.Name}
		exists := c.workloads[key] != nil && c.objects != nil || (*c.stopped.Load())[savedName(key)] ||
			slices.ContainsFunc(c.plain, func(w desired.Pod) bool { return podKey(w.Written) == key })
		for _, seen := range c.observed {
			exists = exists || podKey(seen.Pod) == key
		}
		if exists && (name.Kind == "" || name.Kind == strings.ToLower(kind)) {
			found = append(found, key)
		}
	}
	switch len(found) {
	case 0:
		return rules.Key{}, apitypes.NotFound(fmt.Sprintf("%q in namespace %s not found", strings.TrimPrefix(name.Kind+"/"+name.Name, "/"), name.Namespace))
	case 1:
		return found[0], nil
	}
	return rules.Key{}, refused("%q could mean %s or %s", name.Name, found[0], found[1])
}

// Rule holds a pod that was stopped by hand, or whose workload was.
func (c *Controller) Rule(pod *v1.Pod) lifecycle.Held {
	name := c.stoppedAs(pod, true)
	if name == "" {
		return lifecycle.Held{}
	}
	if pod.Namespace != metav1.NamespaceDefault {
		name += " -n " + pod.Namespace
	}
	return lifecycle.Held{Reason: "Stopped", Message: fmt.Sprintf(`it was stopped by hand; "podherd start %s" starts it again`, name)}
}

// stoppedAs names what must be started before a pod may run, as in "deployment/web", or returns "".
func (c *Controller) stoppedAs(pod *v1.Pod, mayBeOwned bool) string {
	stopped := *c.stopped.Load()
	if owner := ownerOf(pod); mayBeOwned && stopped[savedName(owner)] {
		return owner.String()
	} else if stopped[savedName(podKey(pod))] {
		return podKey(pod).String()
	}
	return ""
}

func (c *Controller) setStopped(key rules.Key, stop bool) error {
	stopped := maps.Clone(*c.stopped.Load())
	if stopped[savedName(key)] = true; !stop {
		delete(stopped, savedName(key))
	}
	if err := c.saveStopped(stopped); err != nil {
		return fmt.Errorf("record it: %w", err)
	}
	c.stopped.Store(&stopped)
	if c.setChanged = true; c.workloads[key] != nil {
		c.workloads[key].due = 0
	}
	return nil
}

// waiter waits for the pods of a stopped target.
type waiter struct {
	ctx    context.Context
	key    rules.Key
	result chan<- error
}

// Stop keeps something stopped until Start, and returns its full name once its
// pods have stopped. If ctx ends, they stop all the same.
func (c *Controller) Stop(ctx context.Context, name apitypes.Target) (string, error) {
	var key rules.Key
	result := make(chan error, 1)
	err := c.call(func() (err error) {
		if key, err = c.resolve(name); err == nil {
			err = c.setStopped(key, true)
		}
		if err == nil {
			c.cfg.RuleChanged() // before the pods are told, or they would start again
			c.waiters = append(c.waiters, waiter{ctx, key, result})
		}
		return err
	})
	if err != nil {
		return "", err
	}
	select {
	case err = <-result:
	case <-c.ended:
		err = errEnded
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return key.String(), err
}

func (c *Controller) answerWaiters() {
	c.waiters = slices.DeleteFunc(c.waiters, func(w waiter) bool {
		if !(*c.stopped.Load())[savedName(w.key)] {
			w.result <- refused("%s was started again meanwhile", w.key)
			return true
		}
		var err error
		for _, seen := range c.observed {
			switch {
			case seen.Drained || podKey(seen.Pod) != w.key && ownerOf(seen.Pod) != w.key:
			case seen.Stuck:
				err = fmt.Errorf("a process of pod %s survived SIGKILL", seen.Pod.Name)
			default:
				return w.ctx.Err() != nil
			}
		}
		w.result <- err
		return true
	})
}

// Start ends a Stop, and returns the full name.
func (c *Controller) Start(name apitypes.Target) (string, error) {
	var key rules.Key
	err := c.call(func() (err error) {
		if key, err = c.resolve(name); err != nil {
			return err
		}
		for _, seen := range c.observed {
			if owner := ownerOf(seen.Pod); podKey(seen.Pod) == key && (*c.stopped.Load())[savedName(owner)] {
				return refused("it is %s that was stopped; start that", owner)
			}
		}
		return c.setStopped(key, false)
	})
	c.cfg.RuleChanged()
	return key.String(), err
}

// updateRecord changes the record of a workload of one of the kinds, and returns once that has been acted on.
func (c *Controller) updateRecord(name apitypes.Target, change func(*rules.Record) error, kinds ...string) (key rules.Key, err error) {
	err = c.call(func() (err error) {
		if key, err = c.resolve(name); err != nil {
			return err
		}
		e := c.workloads[key]
		if !slices.Contains(kinds, key.Kind) {
			return refused("%s is not a %s", key, strings.Join(kinds, " or "))
		} else if e == nil || !e.resumed {
			return refused("%s is not in the current manifests", key)
		}
		r := e.record()
		if err := change(r); err != nil {
			return err
		}
		e.due = 0
		return c.save(e, r)
	})
	return key, err
}

// Restart rolls a workload's pods, as "kubectl rollout restart" does. Only another value of at does so again.
func (c *Controller) Restart(name apitypes.Target, at string) (string, error) {
	key, err := c.updateRecord(name, func(r *rules.Record) error {
		if err := c.cfg.CheckRoom(); err != nil {
			return refused("new pods could not start: %v", err)
		}
		r.RestartedAt = at
		return nil
	}, "Deployment", "StatefulSet", "DaemonSet")
	return key.String(), err
}

// RunNow runs a finished Job anew, or a CronJob at once, and returns the name of the Job.
func (c *Controller) RunNow(name apitypes.Target) (job string, err error) {
	key, err := c.updateRecord(name, func(r *rules.Record) error {
		if (*c.stopped.Load())[savedName(r.Key)] {
			return refused("%s is stopped; start it first", r.Key)
		} else if r.Kind == "Job" && !r.OutlivesManifest() {
			return refused("%s has not finished", r.Key)
		}
		job = r.AskForRun(newUID())
		return nil
	}, "Job", "CronJob")
	key.Kind, key.Name = "Job", job
	return key.String(), err
}

// DeleteJob stops the pods of a Job as it was served, and forgets its run.
func (c *Controller) DeleteJob(job *batchv1.Job) error {
	owner := apitypes.Target{Kind: "job", Namespace: job.Namespace, Name: job.Name}
	if cronJob := metav1.GetControllerOf(job); cronJob != nil {
		owner.Kind, owner.Name = "cronjob", cronJob.Name
	}
	_, err := c.updateRecord(owner, func(r *rules.Record) error {
		if !r.DeleteJob(job.UID, c.cfg.Now().Wall, newUID()) {
			return refused("that run of job/%s has ended meanwhile", job.Name)
		}
		c.cfg.MakeRoom(true)
		return nil
	}, "Job", "CronJob")
	return err
}
