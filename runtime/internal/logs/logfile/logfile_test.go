package logfile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

const stamp = "2026-01-02T12:00:00.000000000Z"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func add(t *testing.T, path string, at time.Time, raw string) {
	t.Helper()
	records, _ := Format(nil, []byte(raw), at, "stdout", true)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, mode)
	must(t, err)
	_, err = file.Write(records)
	must(t, err)
	must(t, file.Close())
}

func rotate(t *testing.T, path string) {
	t.Helper()
	must(t, Rotate(path, MaxFiles, noon))
	must(t, Compress(t.Context(), path))
}

func want(t *testing.T, path string, q Query, text string) {
	t.Helper()
	var out strings.Builder
	must(t, Read(t.Context(), path, q, nil, &out))
	if got := out.String(); got != text {
		t.Errorf("%+v: got %d bytes %.200q, want %d bytes %.200q", q, len(got), got, len(text), text)
	}
}

func TestFormat(t *testing.T) {
	full := strings.Repeat("x", MaxText)
	for _, c := range []struct {
		raw   string
		flush bool
		want  []string
		left  int
	}{
		{"a\r\n\n b \nrest", false, []string{"F a", "F ", "F  b "}, 4},
		{"a\nrest", true, []string{"F a", "P rest"}, 0},
		{full, false, nil, MaxText},
		{full + "\r\n", false, []string{"F " + full}, 0},
		{full + full + "y\n", false, []string{"P " + full, "P " + full, "F y"}, 0},
		{full + "y", false, []string{"P " + full}, 1},
	} {
		var expected strings.Builder
		for _, record := range c.want {
			expected.WriteString(stamp + " stderr " + record + "\n")
		}
		got, used := Format(nil, []byte(c.raw), noon, "stderr", c.flush)
		if string(got) != expected.String() || len(c.raw)-used != c.left {
			t.Errorf("%.20q: got %.200q and used %d", c.raw, got, used)
		}
	}
}

func TestQueriesSpanRotatedFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	for i, raw := range []string{"a\nb\nc1", "c2\nd\n", "e1"} {
		add(t, path, noon.Add(time.Duration(i)*time.Second), raw)
		rotate(t, path)
	}
	add(t, path, noon.Add(3*time.Second), "e2\nend")
	lines := []string{"a\n", "b\n", "c1c2\n", "d\n", "e1e2\n", "end"}
	all := strings.Join(lines, "")
	want(t, path, Query{Follow: true}, all)
	want(t, path, Query{Tail: new(int64(-1))}, all)
	for n := range len(lines) + 2 {
		want(t, path, Query{Tail: new(int64(n))}, strings.Join(lines[max(0, len(lines)-n):], ""))
	}
	want(t, path, Query{Since: noon.Add(time.Second)}, "c1c2\nd\ne1e2\nend")
	want(t, path, Query{Since: noon.Add(2 * time.Second)}, "e1e2\nend")
	want(t, path, Query{LimitBytes: 5}, "a\nb\nc")
	want(t, path, Query{Timestamps: true, Tail: new(int64(2))}, "2026-01-02T12:00:02.000000000Z e1e2\n2026-01-02T12:00:03.000000000Z end")
}

func TestOneOutputDoesNotSplitALineOfTheOther(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	var log strings.Builder
	for i, record := range []string{`stdout P {"a":`, "stderr F warning", "stdout F 1}", "stderr P name? ", "stdout F last"} {
		fmt.Fprintf(&log, "2026-01-02T12:00:0%d.000000000Z %s\n", i, record)
	}
	must(t, os.WriteFile(path, []byte(log.String()), mode))
	lines := []string{"warning\n", "{\"a\":1}\n", "last\n", "name? "}
	for n := range len(lines) + 1 {
		want(t, path, Query{Tail: new(int64(n))}, strings.Join(lines[len(lines)-n:], ""))
	}
	want(t, path, Query{Since: noon.Add(2 * time.Second)}, strings.Join(lines[1:], ""))
}

func TestFollowShowsEachPartOfALine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "0.log")
		add(t, path, noon, "old\nloading")
		out, in := io.Pipe()
		ended := make(chan struct{})
		go func() {
			in.CloseWithError(Read(t.Context(), path, Query{Follow: true, Tail: new(int64(0))}, ended, in))
		}()
		for _, part := range []string{".", "..", " done\n"} {
			synctest.Wait()
			add(t, path, noon, part)
			got := make([]byte, 100)
			if n, err := out.Read(got); err != nil || string(got[:n]) != part {
				t.Errorf("got %q, %v; want %q", got[:n], err, part)
			}
		}
		close(ended)
	})
}

func TestShortenKeepsTheLastWholeRecords(t *testing.T) {
	const record = int64(len(stamp + " stdout F a\n"))
	for keep, text := range map[int64]string{record: "f\n", 2 * record: "e\nf\n", 4*record - 1: "d\ne\nf\n", 100 * record: "c\nd\ne\nf\n"} {
		path := filepath.Join(t.TempDir(), "0.log")
		for _, raw := range []string{"a\nb\n", "c\nd\n"} {
			add(t, path, noon, raw)
			rotate(t, path)
		}
		add(t, path, noon, "e\nf\n")
		for range 2 {
			must(t, Shorten(path, keep))
			want(t, path, Query{}, text)
		}
	}
}

func TestTailOfALargeFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	var lines []string
	for i := range 200 {
		lines = append(lines, fmt.Sprintln(i, strings.Repeat("a F ", i*i%9000)))
	}
	add(t, path, noon, strings.Join(lines, ""))
	for _, n := range []int{0, 1, 3, 4, 5, 6, 20, 80, 199, 200} {
		want(t, path, Query{Tail: new(int64(n))}, strings.Join(lines[len(lines)-n:], ""))
	}
}

func TestWhatAPowerCutLeavesIsSkipped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	record := func(text string) string { return stamp + " stdout F " + text + "\n" }
	must(t, os.WriteFile(path+".20260101-000000.gz", []byte("\x1f\x8b\x08"), mode))
	must(t, os.WriteFile(path+".20260101-000001.gz", make([]byte, 100), mode))
	for zeroes := 3*readBuffer - 60; zeroes < 3*readBuffer+5; zeroes += 5 {
		must(t, os.WriteFile(path, []byte(record("a")+"junk\n"+strings.Repeat("\x00", zeroes)+record("b")+stamp+" std\x00\x00"), mode))
		want(t, path, Query{}, "a\nb\n")
		want(t, path, Query{Tail: new(int64(1))}, "b\n")
	}
}

func TestFollowSurvivesAnyNumberOfRotationsBetweenPolls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "0.log")
		var got, all strings.Builder
		ended, done := make(chan struct{}), make(chan error)
		go func() { done <- Read(t.Context(), path, Query{Follow: true}, ended, &got) }()
		say := func() {
			line := fmt.Sprintln("line at", all.Len())
			all.WriteString(line)
			add(t, path, noon, line)
		}
		for rotations := range MaxFiles + 1 {
			synctest.Wait()
			say()
			time.Sleep(time.Second + time.Millisecond)
			synctest.Wait()
			for range rotations {
				say()
				rotate(t, path)
			}
			time.Sleep(time.Second + time.Millisecond)
		}
		say()
		close(ended)
		must(t, <-done)
		if got.String() != all.String() {
			t.Errorf("got %q, want %q", got.String(), all.String())
		}
	})
}
