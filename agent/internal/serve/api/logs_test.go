package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/runtime"
)

func TestWhichRunIsRead(t *testing.T) {
	const noPrevious = `previous terminated container "a" in pod "web" not found`
	inHook := func(c v1.ContainerStatus) v1.ContainerStatus {
		c.ContainerID = "containerd://a"
		return c
	}
	for name, tc := range map[string]struct {
		status          v1.ContainerStatus
		plain, previous string
	}{
		"never started":       {waiting("a", "ErrImagePull"), `container "a" in pod "web" is waiting to start: ErrImagePull`, noPrevious},
		"first run":           {running("a", true), "0 live", noPrevious},
		"third run":           {restarted(running("a", true), 2, 0), "2 live", "1"},
		"ended":               {restarted(ended("a", "Error", 1, 0), 2, 0), "2", "1"},
		"backing off":         {inHook(restarted(waiting("a", "CrashLoopBackOff"), 2, 0)), "2", "2"},
		"first back-off":      {restarted(waiting("a", "CrashLoopBackOff"), 0, 0), "0", "0"},
		"being created again": {restarted(waiting("a", "ContainerCreating"), 2, 0), "2", "2"},
		"first postStart":     {inHook(waiting("a", "PodInitializing")), "0 live", noPrevious},
		"later postStart":     {inHook(restarted(waiting("a", "ContainerCreating"), 2, 0)), "2 live", "1"},
	} {
		for previous, want := range map[bool]string{false: tc.plain, true: tc.previous} {
			run, live, err := chooseRun(podWith("web", nil, statuses{tc.status}), "a", previous)
			got := fmt.Sprint(run)
			if err != nil {
				got = err.Error()
			} else if live {
				got += " live"
			}
			if got != want {
				t.Errorf("%s, previous=%t: got %q, want %q", name, previous, got, want)
			}
		}
	}
}

func TestLogRequests(t *testing.T) {
	f := newFixture(t)
	f.Pods.Put(podWith("web", statuses{running("side", true)}, statuses{restarted(running("a", true), 1, 0), restarted(running("lost", true), 1, 0)}))
	f.removed = func(_, name string) *v1.Pod {
		if name != "old" {
			return nil
		}
		return podWith("old", nil, statuses{running("a", true)})
	}
	f.readLog = func(_ context.Context, of runtime.Run, o *v1.PodLogOptions, w io.Writer) error {
		pod, container, run := of.Pod, of.Container, of.Number
		if container == "lost" {
			return fmt.Errorf("open log: %w", fs.ErrNotExist)
		}
		fmt.Fprintf(w, "%s %s %d follow=%t", pod.Name, container, run, o.Follow)
		if o.TailLines != nil {
			fmt.Fprint(w, " ", *o.TailLines, *o.SinceSeconds, *o.LimitBytes, o.Timestamps)
		}
		return nil
	}
	s := serve(t, f)
	for path, want := range map[string]string{
		"web/log?container=side&follow=true":                                          "200 web side 0 follow=true",
		"web/log?container=a&follow=true&previous=true":                               "200 web a 0 follow=false",
		"web/log?container=a&tailLines=0&sinceSeconds=2&limitBytes=3&timestamps=true": "200 web a 1 follow=false 0 2 3 true",
		"old/log?follow=true":                                                         "200 old a 0 follow=false",
		"nobody/log":                                                                  `404 NotFound: pods "nobody" not found`,
		"web/log":                                                                     "400 BadRequest: a container name must be specified for pod web, choose one of: side, a, lost",
		"web/log?container=../x":                                                      "400 BadRequest: container ../x is not valid for pod web",
		"web/log?container=lost":                                                      `400 BadRequest: container "lost" in pod "web" has no log`,
		"web/log?container=lost&previous=true":                                        `400 BadRequest: previous terminated container "lost"`,
		"old/log?tailLines=-1":                                                        "400 BadRequest: tailLines must be",
		"old/log?sinceSeconds=99999999999":                                            "400 BadRequest: sinceSeconds must be",
		"old/log?sinceTime=noon":                                                      "400 BadRequest: sinceTime must be",
		"old/log?follow=perhaps":                                                      "400 BadRequest: follow must be",
		"old/log?stream=Stderr":                                                       "400 BadRequest: stream must be All",
		"old/log?sinceSeconds=1&sinceTime=2030-01-01T00:00:00Z":                       "400 BadRequest: at most one",
	} {
		if got := s.answer(http.MethodGet, podsPath+"/"+path); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}

func TestFollowedLogArrivesAtOnceAndAFailureShows(t *testing.T) {
	f, fail := newFixture(t), make(chan error)
	f.Pods.Put(podWith("web", nil, statuses{running("a", true)}))
	f.readLog = func(_ context.Context, _ runtime.Run, _ *v1.PodLogOptions, w io.Writer) error {
		fmt.Fprintln(w, "hello")
		return <-fail
	}
	_, body := serve(t, f).open(http.MethodGet, podsPath+"/web/log?follow=true", "")
	_, err := fmt.Fscanf(body, "hello\n")
	fail <- errors.New("disk error")
	must(t, err)
	if _, err := io.ReadAll(body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a cut log ended with %v", err)
	}
}
