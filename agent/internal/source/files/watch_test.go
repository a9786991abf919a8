package files

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/state"
)

// fixture is a real folder and a running Watch. Its paths are relative to a
// scratch folder, in which the manifests are "m".
type fixture struct {
	*testing.T
	base      string
	snapshots chan Snapshot
	last      Snapshot
	always    string // what every snapshot must contain
	stop      func()
}

func newFixture(t *testing.T, files folder) *fixture {
	r := &fixture{T: t, base: t.TempDir()}
	t.Parallel()
	for name, text := range files {
		r.write(name, text)
	}
	return r
}

func (r *fixture) at(name string) string { return filepath.Join(r.base, name) }

func (r *fixture) config() Config {
	return Config{Dir: r.at("m"), StateDir: r.at("state"), Logger: slog.New(slog.NewTextHandler(r.Output(), nil))}
}

func (r *fixture) start() *fixture { return r.startWith(r.config()) }

func (r *fixture) startWith(cfg Config) *fixture {
	ctx, cancel := context.WithCancel(r.Context())
	snapshots, done := make(chan Snapshot, 10_000), make(chan struct{})
	go func() {
		defer close(done)
		if err := Watch(ctx, cfg, func(s Snapshot) { snapshots <- s }); err != nil {
			r.Error(err)
		}
	}()
	r.snapshots, r.stop = snapshots, func() { cancel(); <-done }
	r.Cleanup(r.stop)
	return r
}

func (r *fixture) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *fixture) write(name, text string) {
	r.Helper()
	r.must(os.MkdirAll(filepath.Dir(r.at(name)), 0o755))
	r.must(os.WriteFile(r.at(name), []byte(text), 0o644))
}

func (r *fixture) move(from, to string) { r.Helper(); r.must(os.Rename(r.at(from), r.at(to))) }

// link makes or re-points a symlink in one step.
func (r *fixture) link(name, target string) {
	r.Helper()
	r.must(os.MkdirAll(filepath.Dir(r.at(name)), 0o755))
	r.must(os.Symlink(target, r.at("new-link")))
	r.move("new-link", name)
}

// until gives up before the slow rescan could hide a missed event.
func (r *fixture) until(what string, done func() bool) {
	r.Helper()
	for timeout := time.After(rescanEvery - 2*time.Second); ; {
		select {
		case r.last = <-r.snapshots:
			if got := summary(r.last); !strings.Contains(got, r.always) {
				r.Fatalf("%q is missing from %q", r.always, got)
			}
			if done() {
				return
			}
		case <-timeout:
			r.Fatalf("got %.500q, want %s", summary(r.last), what)
		}
	}
}

func (r *fixture) want(text string) {
	r.Helper()
	r.until(text, func() bool { return summary(r.last) == text })
}

func (r *fixture) wantFirst(text string) {
	r.Helper()
	r.until(text, func() bool { return true })
	if got := summary(r.last); got != text {
		r.Fatalf("got %q first, want %q", got, text)
	}
}

func TestAddEditRemove(t *testing.T) {
	r := newFixture(t, nil).start()
	r.wantFirst("| .=Refused")
	r.write("m/sub/deep/a.YML", pods("web:1"))
	r.want("web:1@sub/deep/a.YML | sub/deep/a.YML=Accepted")
	for version := 2; version < 10; version++ { // same size, and often the same time stamp
		r.write("m/sub/deep/a.YML", pods(fmt.Sprint("web:", version)))
		r.want(fmt.Sprintf("web:%d@sub/deep/a.YML | sub/deep/a.YML=Accepted", version))
	}
	r.must(os.RemoveAll(r.at("m/sub")))
	r.want("|")
	if left, _ := os.ReadDir(r.at("state")); len(left) > 0 {
		t.Errorf("records remain: %v", left)
	}
}

func TestWhatIsNotAManifest(t *testing.T) {
	r := newFixture(t, folder{"m/a.yaml": pods("web:1"), "m/a.yaml.bak": pods("old:1"), "m/.a.yaml": pods("swap:1"), "m/.git/b.yaml": pods("git:1")})
	r.must(unix.Mkfifo(r.at("m/fifo.yaml"), 0o600))
	r.link("m/loop", ".")
	r.link("m/self.yaml", "self.yaml")
	r.start().wantFirst("web:1@a.yaml | .a.yaml=Ignored .git=Ignored a.yaml=Accepted a.yaml.bak=Ignored fifo.yaml=Refused loop=Ignored self.yaml=Refused")
}

func TestHalfWrittenFileIsNotRead(t *testing.T) {
	r := newFixture(t, folder{"m/a.yaml": pods("db:1", "web:1")}).start()
	r.want("db:1@a.yaml web:1@a.yaml | a.yaml=Accepted")
	r.stop()
	file, err := os.Create(r.at("m/a.yaml"))
	r.must(err)
	_, err = file.WriteString(pods("db:2")) // valid so far
	r.must(err)

	r.always = "web:1"
	r.start().wantFirst("db:1@a.yaml web:1@a.yaml | a.yaml=Stale")
	r.until("a note on the writer", func() bool { return len(r.last.Files[0].Notes) == 1 })
	_, err = file.WriteString("---\n" + pods("web:1"))
	r.must(errors.Join(err, file.Close()))
	r.wantFirst("db:2@a.yaml web:1@a.yaml | a.yaml=Accepted")
}

func TestSymlinks(t *testing.T) {
	r := newFixture(t, folder{"elsewhere/one.txt": pods("web:1"), "elsewhere/two.txt": pods("web:3")})
	r.link("m/a.yaml", "../hop/current")
	r.link("hop/current", r.at("elsewhere/one.txt"))
	r.always = "web:"
	r.start().want("web:1@a.yaml | a.yaml=Accepted")
	r.write("elsewhere/one.txt", pods("web:2"))
	r.want("web:2@a.yaml | a.yaml=Accepted")
	r.link("hop/current", "../elsewhere/two.txt")
	r.want("web:3@a.yaml | a.yaml=Accepted")
	r.must(os.RemoveAll(r.at("elsewhere")))
	r.want("web:3@a.yaml | a.yaml=Stale")
	r.write("elsewhere/two.txt", pods("web:4"))
	r.want("web:4@a.yaml | a.yaml=Accepted")
}

func TestDataLinkIsSwapped(t *testing.T) {
	r := newFixture(t, folder{"m/..1/a.yaml": pods("web:1"), "m/..2/a.yaml": pods("web:2")})
	r.link("m/..data", "..1")
	r.link("m/a.yaml", "..data/a.yaml")
	r.always = "web:"
	r.start().want("web:1@a.yaml | ..1=Ignored ..2=Ignored ..data=Ignored a.yaml=Accepted")
	r.link("m/..data", "..2")
	r.must(os.RemoveAll(r.at("m/..1")))
	r.want("web:2@a.yaml | ..2=Ignored ..data=Ignored a.yaml=Accepted")
}

func TestFolderIsSwapped(t *testing.T) {
	r := newFixture(t, folder{"v1/a.yaml": pods("web:1"), "v2/b.yaml": pods("web:2"), "v3/c.yaml": pods("web:3")})
	r.link("m", "v1")
	r.always = "web:"
	r.start().want("web:1@a.yaml | a.yaml=Accepted")
	r.link("m", "v2/")
	r.want("web:2@b.yaml | b.yaml=Accepted")
	r.move("v2", "away")
	r.want("web:2@b.yaml | .=Refused b.yaml=Stale")
	r.stop()
	r.start().wantFirst("web:2@b.yaml | .=Refused b.yaml=Stale")
	r.move("v3", "v2")
	r.want("web:3@c.yaml | c.yaml=Accepted")
	r.write("m/c.yaml", pods("web:4"))
	r.want("web:4@c.yaml | c.yaml=Accepted")
}

func TestRestartKeepsLastGoodVersionsAndOwners(t *testing.T) {
	r := newFixture(t, folder{"m/b.yaml": pods("web:1"), "m/c.yaml": pods("db:1"), "m/d.yaml": pods("gone:1")}).start()
	r.want("db:1@c.yaml gone:1@d.yaml web:1@b.yaml | b.yaml=Accepted c.yaml=Accepted d.yaml=Accepted")
	r.write("m/c.yaml", "")
	r.want("db:1@c.yaml gone:1@d.yaml web:1@b.yaml | b.yaml=Accepted c.yaml=Stale d.yaml=Accepted")
	r.stop()
	r.write("m/a.yaml", pods("web:2"))
	r.move("m/c.yaml", "m/e.yaml")
	r.must(os.Remove(r.at("m/d.yaml")))
	r.start().wantFirst("db:1@e.yaml web:1@b.yaml | a.yaml=Refused b.yaml=Accepted e.yaml=Stale")
	if got, want := r.last.Files[0].Errors[0].String(), "a.yaml:1: metadata.name: pod/default/web is already defined in b.yaml:1"; !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOneEditParsesOneFile(t *testing.T) {
	files := folder{}
	for i := range 200 {
		files[fmt.Sprintf("m/%03d.yaml", i)] = pods(fmt.Sprintf("p%03d:1", i))
	}
	r := newFixture(t, files).start()
	r.until("all pods", func() bool { return len(catalog.List[*v1.Pod](r.last.Objects)) == len(files) })
	before := r.last
	r.write("m/000.yaml", pods("p000:2"))
	r.until("the edit", func() bool { return strings.HasPrefix(summary(r.last), "p000:2") })
	for i, pod := range catalog.List[*v1.Pod](r.last.Objects)[1:] {
		if pod.Object != catalog.List[*v1.Pod](before.Objects)[i+1].Object {
			t.Fatalf("%s was parsed again", pod.File)
		}
	}
}

func TestOverflowRereadsEverything(t *testing.T) {
	h := hints{}
	if !new(notifier).note([]event{{watch: -1, mask: unix.IN_Q_OVERFLOW}}, &h) {
		t.Fatal("an overflow causes no scan")
	}
	r := newFixture(t, folder{"m/a.yaml": pods("web:1")})
	s := scanner{root: r.at("m")}
	want := s.scan(hints{})["a.yaml"].digest
	s.cache["a.yaml"] = cachedFile{scanResult{digest: "outdated"}, s.cache["a.yaml"].stamp, true}
	if got := s.scan(h)["a.yaml"].digest; got != want {
		t.Errorf("got digest %q, want %q", got, want)
	}
}

func TestSavedFormatOneOpens(t *testing.T) {
	r := newFixture(t, folder{"m/shop/web.yaml": broken, "m/other.yaml": broken, "state/" + recordName("other.yaml"): `{"format": 1, "pa`})
	r.must(os.CopyFS(r.at("state"), os.DirFS("testdata/format1")))
	r.start().wantFirst("web:1@shop/web.yaml | other.yaml=Refused shop/web.yaml=Stale")
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	saved := folder{"state/a.json": "damaged", "state/b.json": `{"objects": {"new": "shape"}, "format": 2}`}
	r := newFixture(t, saved)
	if err := CheckSaved(r.config()); !errors.Is(err, state.ErrNewer) {
		t.Errorf("the check gave %v", err)
	}
	if err := Watch(t.Context(), r.config(), func(Snapshot) { t.Fatal("published") }); !errors.Is(err, state.ErrNewer) {
		t.Errorf("got %v", err)
	}
	for name, want := range saved {
		if got, _ := os.ReadFile(r.at(name)); string(got) != want {
			t.Errorf("%s is now %q", name, got)
		}
	}
}

func TestFailedSaveIsPublishedAndRetried(t *testing.T) {
	obstacle := "state/" + recordName("a.yaml") + ".draft"
	r := newFixture(t, folder{"m/a.yaml": pods("web:1"), obstacle + "/in-the-way": ""}).start()
	r.wantFirst("web:1@a.yaml | a.yaml=Accepted")
	r.must(os.RemoveAll(r.at(obstacle)))
	r.write("m/a.yaml", broken)
	r.want("web:1@a.yaml | a.yaml=Stale")
	r.stop()
	r.start().wantFirst("web:1@a.yaml | a.yaml=Stale")
}

func TestUnreadableRecordOfABrokenFileIsWaitedFor(t *testing.T) {
	r := newFixture(t, folder{"m/a.yaml": pods("web:1"), "m/b.yaml": pods("db:1")}).start()
	r.wantFirst("db:1@b.yaml web:1@a.yaml | a.yaml=Accepted b.yaml=Accepted")
	r.stop()
	hide := func(file string) { // reading a folder fails with EISDIR
		r.move("state/"+recordName(file), "whole")
		r.must(os.Mkdir(r.at("state/"+recordName(file)), 0o700))
	}
	hide("b.yaml")
	r.start().wantFirst("db:1@b.yaml web:1@a.yaml | a.yaml=Accepted b.yaml=Accepted")
	r.stop()

	hide("a.yaml")
	r.write("m/a.yaml", broken)
	warned, cfg := make(logLines, 10), r.config()
	cfg.Logger = slog.New(slog.NewTextHandler(warned, nil))
	r.startWith(cfg)
	if line := <-warned; !strings.Contains(line, "cannot read the last good version") {
		t.Fatal(line)
	}
	r.must(unix.Renameat2(unix.AT_FDCWD, r.at("whole"), unix.AT_FDCWD, r.at("state/"+recordName("a.yaml")), unix.RENAME_EXCHANGE))
	r.wantFirst("db:1@b.yaml web:1@a.yaml | a.yaml=Stale b.yaml=Accepted")
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}
