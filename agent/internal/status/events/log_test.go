package events

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

func normal(pod, reason, message string) Event {
	return Event{
		Object: v1.ObjectReference{Kind: "Pod", Namespace: "default", Name: pod, UID: types.UID("uid-" + pod), FieldPath: "spec.containers{app}"},
		Type:   v1.EventTypeNormal, Reason: reason, Message: message,
	}
}

func unhealthy(pod, message string) Event {
	e := normal(pod, "Unhealthy", message)
	e.Type = v1.EventTypeWarning
	return e
}

// open returns a log and what it has said. Read that only while the log is idle.
func open(t *testing.T, dir string) (*Log, *bytes.Buffer) {
	t.Helper()
	logged := &bytes.Buffer{}
	l, err := Open(Config{Dir: dir, NodeName: "node", Logger: slog.New(slog.NewTextHandler(logged, nil))})
	must(t, err)
	t.Cleanup(l.Close)
	return l, logged
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contents(l *Log) []string {
	entries, _ := l.Store().List()
	var lines []string
	for _, entry := range entries {
		e := entry.Event()
		lines = append(lines, fmt.Sprintf("%s %s x%d %s", e.InvolvedObject.Name, e.Reason, e.Count, e.Message))
	}
	return lines
}

func wantContents(t *testing.T, l *Log, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, contents(l)); diff != "" {
		t.Errorf("events (-want +got):\n%s", diff)
	}
}

func TestIdenticalEventsMergeAndKeepMicroseconds(t *testing.T) {
	l, _ := open(t, t.TempDir())
	start := time.UnixMicro(1700000000_000001)
	e := unhealthy("web", "refused")
	for i := range 3 {
		e.At = start.Add(time.Duration(i) * time.Microsecond)
		l.Record(e)
	}
	otherContainer, otherIncarnation := e, e
	otherContainer.Object.FieldPath, otherIncarnation.Object.UID = "spec.containers{db}", "new"
	l.Record(otherContainer)
	l.Record(otherIncarnation)
	wantContents(t, l, "web Unhealthy x3 refused", "web Unhealthy x1 refused", "web Unhealthy x1 refused")

	entries, _ := l.Store().List()
	got := entries[0].Event()
	if !got.EventTime.Time.Equal(start) || !got.Series.LastObservedTime.Time.Equal(e.At) || got.Type != v1.EventTypeWarning {
		t.Errorf("merged event is %v", got)
	}
}

func TestFlappingProbePushesOutOnlyItsOwnPast(t *testing.T) {
	l, _ := open(t, t.TempDir())
	l.Record(normal("db", "Started", "up"))
	l.Record(normal("web", "Started", "up"))
	want := []string{"db Started x1 up", "web Started x1 up"}
	for i := range 1000 {
		l.Record(unhealthy("web", fmt.Sprint(i)))
		if i >= 1000-maxPerTopic {
			want = append(want, fmt.Sprint("web Unhealthy x1 ", i))
		}
	}
	wantContents(t, l, want...)
}

func TestManyFlappingPodsSpareEveryLifecycleEvent(t *testing.T) {
	l, _ := open(t, t.TempDir())
	const pods = 500
	for pod := range pods {
		l.Record(normal(fmt.Sprint(pod), "Started", "up"))
	}
	for i := range pods * 2 * maxPerTopic {
		l.Record(unhealthy(fmt.Sprint(i%pods), fmt.Sprint(i, strings.Repeat("x", maxMessage))))
	}
	all := contents(l)
	if size := len(strings.Join(all, "")); size > maxSize {
		t.Errorf("holding %d bytes", size)
	}
	if started := slices.DeleteFunc(all, func(line string) bool { return !strings.Contains(line, "Started") }); len(started) != pods {
		t.Errorf("%d Started events are left of %d", len(started), pods)
	}
}

func TestRoomFollowsTheNumberOfPods(t *testing.T) {
	l, _ := open(t, t.TempDir())
	const many = 3000
	pods := many
	l.FitTo(func() int { return pods })
	start := func(from int) int {
		for pod := range many {
			l.Record(normal(fmt.Sprint(from+pod), "Started", "up"))
		}
		return l.Store().Len()
	}
	if kept := start(0); kept != many {
		t.Errorf("%d events are kept of %d pods that are there", kept, many)
	}
	pods = 1
	for round := 1; round < 4; round++ {
		if kept := start(round * many); kept < 1000 || kept > 2000 {
			t.Errorf("round %d: %d events are kept of pods that come and go, want 1000 to 2000", round, kept)
		}
	}
	if last := fmt.Sprint(4*many-1, " Started x1 up"); !slices.Contains(contents(l), last) {
		t.Errorf("the newest event, %q, is missing", last)
	}
}

func TestOldestGoFirstPerObjectAndOverall(t *testing.T) {
	l, _ := open(t, t.TempDir())
	for i := range maxPerObject + 1 {
		l.Record(normal("web", fmt.Sprint("Reason", i), ""))
	}
	if all := contents(l); len(all) != maxPerObject || all[0] != "web Reason1 x1 " {
		t.Errorf("%d events, from %q", len(all), all[0])
	}
	const jobs = 20000
	for i := range jobs {
		l.Record(normal(fmt.Sprintf("job%05d", i), "Started", "up"))
	}
	all := contents(l)
	if oldest := fmt.Sprintf("job%05d Started x1 up", jobs-len(all)); len(all) < 10000 || len(all) >= jobs || all[0] != oldest {
		t.Errorf("%d events, from %q", len(all), all[0])
	}
}

func TestLongMessageIsCutBetweenCharacters(t *testing.T) {
	got := truncateEnd("\xff" + strings.Repeat("€", maxMessage))
	if len(got) > maxMessage || !utf8.ValidString(got) || !strings.HasSuffix(got, "€...") {
		t.Errorf("got %d bytes: %q", len(got), got)
	}
}

func TestChangesAreLoggedAndRepeatsAreNot(t *testing.T) {
	l, logged := open(t, t.TempDir())
	l.Record(normal("web", "Started", "up"))
	for range 5 {
		l.Record(unhealthy("web", "refused"))
	}
	l.Record(normal("web", "Killing", "stop"))
	l.Record(normal("web", "Started", "up"))
	l.Close()
	got := regexp.MustCompile(`time=\S+ `).ReplaceAllString(logged.String(), "")
	want := `level=INFO msg=event pod=default/web container=app reason=Started message=up
level=WARN msg=event pod=default/web container=app reason=Unhealthy message=refused
level=INFO msg=event pod=default/web container=app reason=Killing message=stop
level=INFO msg=event pod=default/web container=app reason=Started message=up
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestEventsSurviveAKill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "events")
		first, _ := open(t, dir)
		for _, e := range []Event{normal("web", "Started", "a\nb"), unhealthy("web", "refused"), unhealthy("web", "refused")} {
			first.Record(e)
			synctest.Wait()
		}
		second, logged := open(t, dir) // first was never closed
		second.Record(unhealthy("web", "refused"))
		second.Record(normal("web", "Killing", "stop"))
		second.Close()
		third, _ := open(t, dir)
		wantContents(t, third, "web Started x1 a\nb", "web Unhealthy x3 refused", "web Killing x1 stop")
		if strings.Contains(logged.String(), "lost") {
			t.Error(logged)
		}
	})
}

func TestJournalIsCompacted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		l, _ := open(t, dir)
		message := strings.Repeat("x", maxMessage)
		for range 1000 {
			l.Record(unhealthy("web", message))
			synctest.Wait()
		}
		info, err := os.Stat(filepath.Join(dir, "events.jsonl"))
		must(t, err)
		if info.Size() > 2*compactionSlack {
			t.Errorf("the journal of one event has %d bytes", info.Size())
		}
		again, _ := open(t, dir)
		wantContents(t, again, "web Unhealthy x1000 "+message)
	})
}

func TestDamageCostsOnlyTheDamagedLines(t *testing.T) {
	sample, err := os.ReadFile("testdata/format1.jsonl")
	must(t, err)
	lines := strings.SplitAfter(string(sample), "\n")
	both := []string{"web Started x1 Started container app", "web Unhealthy x2 refused"}
	for name, tc := range map[string]struct {
		journal string
		want    []string
		warns   bool
	}{
		"whole":       {string(sample), both, false},
		"empty":       {"", nil, false},
		"torn end":    {string(sample) + lines[1][:40], both, true},
		"zeros":       {lines[0] + lines[1] + strings.Repeat("\x00", 3*maxLine) + lines[2] + lines[3], both, true},
		"no object":   {lines[0] + `{"name":"x","count":1}` + "\n" + lines[3], both[1:], true},
		"torn header": {`{"for`, nil, true},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(t, os.WriteFile(filepath.Join(dir, "events.jsonl"), []byte(tc.journal), 0o600))
			l, logged := open(t, dir)
			l.Record(normal("web", "Killing", "stop"))
			l.Close()
			if strings.Contains(logged.String(), "lost") != tc.warns {
				t.Errorf("said %q", logged)
			}
			again, logged := open(t, dir)
			wantContents(t, again, append(slices.Clone(tc.want), "web Killing x1 stop")...)
			if logged.Len() > 0 {
				t.Errorf("not mended: %s", logged)
			}
		})
	}
}

func TestNewerJournalIsLeftUntouched(t *testing.T) {
	dir := t.TempDir()
	path, journal := filepath.Join(dir, "events.jsonl"), `{"format":2}`+"\nsomething new\n"
	must(t, os.WriteFile(path, []byte(journal), 0o600))
	l, logged := open(t, dir)
	l.Record(normal("web", "Started", "up"))
	l.Close()
	wantContents(t, l, "web Started x1 up")
	if got, _ := os.ReadFile(path); string(got) != journal || !strings.Contains(logged.String(), "newer release") {
		t.Errorf("the file is %q; said %q", got, logged)
	}
}

func TestSavingHealsWhenTheDiskDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "events")
		l, logged := open(t, dir)
		must(t, os.WriteFile(dir, nil, 0o600)) // a file where the folder should be
		l.Record(normal("web", "Started", "up"))
		time.Sleep(time.Minute)
		synctest.Wait()
		l.Record(normal("web", "Killing", "stop"))
		must(t, os.Remove(dir))
		time.Sleep(time.Minute)
		synctest.Wait()
		again, _ := open(t, dir)
		wantContents(t, again, "web Started x1 up", "web Killing x1 stop")
		if strings.Count(logged.String(), "cannot save") != 1 || strings.Count(logged.String(), "saved again") != 1 {
			t.Errorf("said:\n%s", logged)
		}
	})
}
