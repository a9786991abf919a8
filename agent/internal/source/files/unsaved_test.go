package files

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"
)

func deployment(replicas int, image string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: %d, selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: %s}]}}}}`, replicas, image)
}

func TestEditsWithoutRoom(t *testing.T) {
	web1, web2 := folder{"b": pods("web:1")}, folder{"b": pods("web:2")}
	for name, c := range map[string]struct {
		steps          []folder // the first has room
		without, after string
	}{
		"a change waits":              {[]folder{web1, web2}, "web:1@b | b=Stale", "web:2@b | b=Accepted"},
		"also if an editor renames":   {[]folder{web1, nil, web2}, "web:1@b | b=Stale", "web:2@b | b=Accepted"},
		"also if it moves":            {[]folder{web1, {"c": pods("web:2")}}, "web:1@c | c=Stale", "web:2@c | c=Accepted"},
		"a pod's new name waits":      {[]folder{web1, nil, {"b": pods("www:1")}}, "web:1@b | b=Stale", "www:1@b | b=Accepted"},
		"also if its file is renamed": {[]folder{web1, {"b": pods("www:1")}, {"c": pods("www:1")}}, "web:1@c | c=Stale", "www:1@c | c=Accepted"},
		"a change is taken back":      {[]folder{web1, web2, web1}, "web:1@b | b=Accepted", "web:1@b | b=Accepted"},
		"a file is renamed":           {[]folder{web1, {"c": pods("web:1")}}, "web:1@c | c=Accepted", "web:1@c | c=Accepted"},
		"an addition counts":          {[]folder{web1, {"b": pods("db:1", "web:1")}}, "db:1@b web:1@b | b=Accepted", "db:1@b web:1@b | b=Accepted"},
		"a removal counts":            {[]folder{{"b": pods("db:1", "web:1")}, web1}, "web:1@b | b=Accepted", "web:1@b | b=Accepted"},
		"fewer replicas count":        {[]folder{{"b": deployment(1, "a")}, {"b": deployment(0, "a")}}, "| b=Accepted", "| b=Accepted"},
		"more replicas wait":          {[]folder{{"b": deployment(1, "a")}, {"b": deployment(2, "a")}}, "| b=Stale", "| b=Accepted"},
		"fewer of another wait":       {[]folder{{"b": deployment(2, "a")}, {"b": deployment(1, "b")}}, "| b=Stale", "| b=Accepted"},
	} {
		t.Run(name, func(t *testing.T) {
			var full error
			tracked, now := newFolderState(), time.Unix(1e9, 0)
			tracked.checkRoom = func() error { return full }
			for _, files := range c.steps {
				tracked.update(files.scan(), now, now)
				full, now = syscall.ENOSPC, now.Add(time.Millisecond)
			}
			for _, want := range []string{c.without, c.after} {
				for range 2 { // the second makes removals final
					now = now.Add(time.Second)
					tracked.update(c.steps[len(c.steps)-1].scan(), now, now)
				}
				snapshot, waits := tracked.snapshot(now), strings.Contains(want, "Stale")
				if got := summary(snapshot); got != want {
					t.Fatalf("with the disk's error %v: got %q, want %q", full, got, want)
				}
				if file := snapshot.Files[0]; strings.Contains(file.Unsaved, "no space left") != waits || (len(file.Errors) > 0) != waits || tracked.hasUnsaved() != waits {
					t.Fatalf("with the disk's error %v: got %+v", full, file)
				}
				full = nil
			}
		})
	}
}
