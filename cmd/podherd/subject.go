package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/agent"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/why"
)

// subject is a pod or a workload, for "timeline" and "why".
type subject struct {
	kind            kind
	namespace, name string
}

// parseSubject reads "POD", "TYPE/NAME" and "TYPE NAME".
func parseSubject(namespace string, args []string) (subject, error) {
	if len(args) == 0 {
		return subject{}, errors.New("name one pod, or one workload as in deploy/NAME")
	}
	k, name, err := parseOne(args, runningKinds...)
	if err != nil {
		return subject{}, err
	}
	return subject{cmp.Or(k, pods), namespace, name}, nil
}

// subjectOfKey reads an object of a manifest file, as in "pod/default/web", if it is of a known kind.
func subjectOfKey(key string, known ...kind) (s subject, ok bool) {
	parts := strings.Split(key, "/")
	k, err := findKind(parts[0], known)
	if err != nil || len(parts) != 3 {
		return s, false
	}
	return subject{k, parts[1], parts[2]}, true
}

func (s subject) key() string    { return s.kind.singular + "/" + s.namespace + "/" + s.name }
func (s subject) String() string { return s.kind.singular + "/" + s.name }

func (s subject) workload(ctx context.Context, c *client.Client) (*why.Object, error) {
	return client.Object[why.Object](ctx, c, client.Query{Resource: s.kind.plural, Namespace: s.namespace}, s.name)
}

// historiesOf returns a pod's history, or those of a workload's pods, gone ones included, oldest first.
func historiesOf(ctx context.Context, c *client.Client, s subject, previous bool) (all []agent.PodHistory, err error) {
	if s.kind == pods {
		h, err := c.History(ctx, s.namespace, s.name, previous)
		return []agent.PodHistory{h}, err
	}
	present, err := c.Pods(ctx, s.namespace, "")
	if err != nil {
		return nil, err
	}
	departed, err := c.DepartedPods(ctx, s.namespace)
	if err != nil {
		return nil, err
	}
	for i, pod := range slices.Concat(departed, present) {
		if !belongsTo(pod, s.kind, s.name) {
			continue
		}
		switch h, err := c.History(ctx, s.namespace, pod.Name, i < len(departed)); {
		case apierrors.IsNotFound(err): // pushed out meanwhile
		case err != nil:
			return nil, err
		case !slices.ContainsFunc(all, func(other agent.PodHistory) bool { return other.Pod.UID == h.Pod.UID }):
			all = append(all, h)
		}
	}
	slices.SortStableFunc(all, func(a, b agent.PodHistory) int { return a.Pod.CreationTimestamp.Compare(b.Pod.CreationTimestamp.Time) })
	if len(all) == 0 {
		_, err = s.workload(ctx, c)
	}
	return all, err
}

// diagnoseObject gathers what the rules need. files are the agent's verdicts.
func diagnoseObject(ctx context.Context, c *client.Client, s subject, files []agent.ManifestFile) (why.Report, error) {
	histories, err := historiesOf(ctx, c, s, false)
	if err != nil {
		return why.Report{}, err
	}
	if s.kind == pods {
		previous, err := c.History(ctx, s.namespace, s.name, true)
		if apierrors.IsNotFound(err) {
			return why.Pod(histories[0], nil, time.Now()), nil
		} else if err != nil {
			return why.Report{}, err
		}
		return why.Pod(histories[0], &previous, time.Now()), nil
	}
	object, err := s.workload(ctx, c)
	if apierrors.IsNotFound(err) {
		return why.GoneWorkload(s.String(), histories, time.Now()), nil
	} else if err != nil {
		return why.Report{}, err
	}
	events, err := c.Events(ctx, &v1.Pod{ObjectMeta: object.ObjectMeta}) // only the namespace and UID count
	return why.Workload(*object, events, histories, files, time.Now()), err
}
