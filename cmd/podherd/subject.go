package main

import (
	"context"
	"errors"
	"maps"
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

// subjectGroups gives the API group of each kind that has pods.
var subjectGroups = map[kind]string{
	pods: "",
	{plural: "deployments", singular: "deployment", short: "deploy"}: "apps",
	{plural: "statefulsets", singular: "statefulset", short: "sts"}:  "apps",
	{plural: "daemonsets", singular: "daemonset", short: "ds"}:       "apps",
	{plural: "jobs", singular: "job"}:                                "batch",
	{plural: "cronjobs", singular: "cronjob", short: "cj"}:           "batch",
}

func subjectKinds() []kind {
	return slices.SortedFunc(maps.Keys(subjectGroups), func(a, b kind) int { return strings.Compare(a.plural, b.plural) })
}

// parseSubject reads "POD", "TYPE/NAME" and "TYPE NAME".
func parseSubject(namespace string, args []string) (subject, error) {
	if len(args) == 1 && !strings.Contains(args[0], "/") {
		return subject{pods, namespace, args[0]}, nil
	}
	one := errors.New("name one pod, or one workload as in deploy/NAME")
	if len(args) == 0 {
		return subject{}, one
	}
	k, names, err := parseTarget(args, subjectKinds()...)
	if err != nil {
		return subject{}, err
	} else if len(names) != 1 {
		return subject{}, one
	}
	return subject{k, namespace, names[0]}, nil
}

// subjectOfKey reads an object of a manifest file, as in "pod/default/web". Only some kinds run.
func subjectOfKey(key string) (s subject, runs bool) {
	parts := strings.Split(key, "/")
	k, err := findKind(parts[0], subjectKinds())
	if err != nil || len(parts) != 3 {
		return s, false
	}
	return subject{k, parts[1], parts[2]}, true
}

func (s subject) key() string    { return s.kind.singular + "/" + s.namespace + "/" + s.name }
func (s subject) String() string { return s.kind.singular + "/" + s.name }

func (s subject) workload(ctx context.Context, c *client.Client) (why.Object, error) {
	return client.Workload[why.Object](ctx, c, subjectGroups[s.kind], s.kind.plural, s.namespace, s.name)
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
		if !why.Owns(s.kind.singular, s.name, pod) {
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
	return why.Workload(object, events, histories, files, time.Now()), err
}
