package files

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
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
	f := &fixture{T: t, base: t.TempDir()}
	t.Parallel()
	for name, text := range files {
		f.write(name, text)
	}
	return f
}

func (f *fixture) at(name string) string { return filepath.Join(f.base, name) }

func (f *fixture) config() Config {
	return Config{Dir: f.at("m"), StateDir: f.at("state"), Logger: slog.New(slog.NewTextHandler(f.Output(), nil))}
}

func (f *fixture) start() *fixture { return f.startWith(f.config()) }

func (f *fixture) startWith(cfg Config) *fixture {
	ctx, cancel := context.WithCancel(f.Context())
	snapshots, done := make(chan Snapshot, 10_000), make(chan struct{})
	go func() {
		defer close(done)
		if err := Watch(ctx, cfg, func(s Snapshot) { snapshots <- s }); err != nil {
			f.Error(err)
		}
	}()
	f.snapshots, f.stop = snapshots, func() { cancel(); <-done }
	f.Cleanup(f.stop)
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) write(name, text string) {
	f.Helper()
	f.must(os.MkdirAll(filepath.Dir(f.at(name)), 0o755))
	f.must(os.WriteFile(f.at(name), []byte(text), 0o644))
}

func (f *fixture) move(from, to string) { f.Helper(); f.must(os.Rename(f.at(from), f.at(to))) }

// link makes or re-points a symlink in one step.
func (f *fixture) link(name, target string) {
	f.Helper()
	f.must(os.MkdirAll(filepath.Dir(f.at(name)), 0o755))
	f.must(os.Symlink(target, f.at("new-link")))
	f.move("new-link", name)
}

// until gives up before the slow rescan could hide a missed event.
func (f *fixture) until(what string, done func() bool) {
	f.Helper()
	for timeout := time.After(rescanEvery - 2*time.Second); ; {
		select {
		case f.last = <-f.snapshots:
			if got := summary(f.last); !strings.Contains(got, f.always) {
				f.Fatalf("%q is missing from %q", f.always, got)
			}
			if done() {
				return
			}
		case <-timeout:
			f.Fatalf("got %.500q, want %s", summary(f.last), what)
		}
	}
}

func (f *fixture) want(text string) {
	f.Helper()
	f.until(text, func() bool { return summary(f.last) == text })
}

func (f *fixture) wantFirst(text string) {
	f.Helper()
	f.until(text, func() bool { return true })
	if got := summary(f.last); got != text {
		f.Fatalf("got %q first, want %q", got, text)
	}
}

func TestAddEditRemove(t *testing.T) {
	f := newFixture(t, nil).start()
	f.wantFirst("| .=Refused")
	f.write("m/sub/deep/a.YML", pods("web:1"))
	f.want("web:1@sub/deep/a.YML | sub/deep/a.YML=Accepted")
	for version := 2; version < 10; version++ { // same size, and often the same time stamp
		f.write("m/sub/deep/a.YML", pods(fmt.Sprint("web:", version)))
		f.want(fmt.Sprintf("web:%d@sub/deep/a.YML | sub/deep/a.YML=Accepted", version))
	}
	f.must(os.RemoveAll(f.at("m/sub")))
	f.want("|")
	if left, _ := os.ReadDir(f.at("state")); len(left) > 0 {
		t.Errorf("records remain: %v", left)
	}
}

func TestWhatIsNotAManifest(t *testing.T) {
	f := newFixture(t, folder{"m/a.yaml": pods("web:1"), "m/a.yaml.bak": pods("old:1"), "m/.a.yaml": pods("swap:1"), "m/.git/b.yaml": pods("git:1")})
	f.must(unix.Mkfifo(f.at("m/fifo.yaml"), 0o600))
	f.link("m/loop", ".")
	f.link("m/self.yaml", "self.yaml")
	f.start().wantFirst("web:1@a.yaml | .a.yaml=Ignored .git=Ignored a.yaml=Accepted a.yaml.bak=Ignored fifo.yaml=Refused loop=Ignored self.yaml=Refused")
}

func TestHalfWrittenFileIsNotRead(t *testing.T) {
	f := newFixture(t, folder{"m/a.yaml": pods("db:1", "web:1")}).start()
	f.want("db:1@a.yaml web:1@a.yaml | a.yaml=Accepted")
	f.stop()
	file, err := os.Create(f.at("m/a.yaml"))
	f.must(err)
	_, err = file.WriteString(pods("db:2")) // valid so far
	f.must(err)

	f.always = "web:1"
	f.start().wantFirst("db:1@a.yaml web:1@a.yaml | a.yaml=Stale")
	f.until("a note on the writer", func() bool { return len(f.last.Files[0].Notes) == 1 })
	_, err = file.WriteString("---\n" + pods("web:1"))
	f.must(errors.Join(err, file.Close()))
	f.wantFirst("db:2@a.yaml web:1@a.yaml | a.yaml=Accepted")
}

func TestSymlinks(t *testing.T) {
	f := newFixture(t, folder{"elsewhere/one.txt": pods("web:1"), "elsewhere/two.txt": pods("web:3")})
	f.link("m/a.yaml", "../hop/current")
	f.link("hop/current", f.at("elsewhere/one.txt"))
	f.always = "web:"
	f.start().want("web:1@a.yaml | a.yaml=Accepted")
	f.write("elsewhere/one.txt", pods("web:2"))
	f.want("web:2@a.yaml | a.yaml=Accepted")
	f.link("hop/current", "../elsewhere/two.txt")
	f.want("web:3@a.yaml | a.yaml=Accepted")
	f.must(os.RemoveAll(f.at("elsewhere")))
	f.want("web:3@a.yaml | a.yaml=Stale")
	f.write("elsewhere/two.txt", pods("web:4"))
	f.want("web:4@a.yaml | a.yaml=Accepted")
}

func TestFolderOfALinkChangesJustBeforeItsWatch(t *testing.T) {
	for name, c := range map[string]struct {
		files   folder
		watched string // the name whose watch comes too late
		change  func(*fixture)
	}{
		"it comes": {nil, "elsewhere", func(f *fixture) { f.must(os.Mkdir(f.at("elsewhere"), 0o755)) }},
		"it goes":  {folder{"elsewhere/one.txt": ""}, "one.txt", func(f *fixture) { f.must(os.RemoveAll(f.at("elsewhere"))) }},
	} {
		t.Run(name, func(t *testing.T) {
			f, n := newFixture(t, c.files), newNotifier()
			defer n.close()
			f.link("m/a.yaml", "../elsewhere/one.txt")
			change := sync.OnceFunc(func() { c.change(f) })
			s := &scanner{root: f.at("m"), watch: func(dir, name string) bool {
				if name == c.watched {
					change()
				}
				return n.watch(dir, name)
			}}
			n.renew(func() { s.scan(hints{}) })
			f.write("elsewhere/one.txt", pods("web:1"))
			for h, timeout := (hints{finished: map[string]bool{}}), time.After(time.Minute); ; {
				select {
				case events := <-n.events:
					if n.note(events, &h) {
						return
					}
				case <-timeout:
					t.Fatal("the new file goes unnoticed")
				}
			}
		})
	}
}

func TestDataLinkIsSwapped(t *testing.T) {
	f := newFixture(t, folder{"m/..1/a.yaml": pods("web:1"), "m/..2/a.yaml": pods("web:2")})
	f.link("m/..data", "..1")
	f.link("m/a.yaml", "..data/a.yaml")
	f.always = "web:"
	f.start().want("web:1@a.yaml | ..1=Ignored ..2=Ignored ..data=Ignored a.yaml=Accepted")
	f.link("m/..data", "..2")
	f.must(os.RemoveAll(f.at("m/..1")))
	f.want("web:2@a.yaml | ..2=Ignored ..data=Ignored a.yaml=Accepted")
}

func TestFolderIsSwapped(t *testing.T) {
	f := newFixture(t, folder{"v1/a.yaml": pods("web:1"), "v2/b.yaml": pods("web:2"), "v3/c.yaml": pods("web:3")})
	f.link("m", "v1")
	f.always = "web:"
	f.start().want("web:1@a.yaml | a.yaml=Accepted")
	f.link("m", "v2/")
	f.want("web:2@b.yaml | b.yaml=Accepted")
	f.move("v2", "away")
	f.want("web:2@b.yaml | .=Refused b.yaml=Stale")
	f.stop()
	f.start().wantFirst("web:2@b.yaml | .=Refused b.yaml=Stale")
	f.move("v3", "v2")
	f.want("web:3@c.yaml | c.yaml=Accepted")
	f.write("m/c.yaml", pods("web:4"))
	f.want("web:4@c.yaml | c.yaml=Accepted")
}

func TestRestartKeepsLastGoodVersionsAndOwners(t *testing.T) {
	f := newFixture(t, folder{"m/b.yaml": pods("web:1"), "m/c.yaml": pods("db:1"), "m/d.yaml": pods("gone:1")}).start()
	f.want("db:1@c.yaml gone:1@d.yaml web:1@b.yaml | b.yaml=Accepted c.yaml=Accepted d.yaml=Accepted")
	f.write("m/c.yaml", "")
	f.want("db:1@c.yaml gone:1@d.yaml web:1@b.yaml | b.yaml=Accepted c.yaml=Stale d.yaml=Accepted")
	f.stop()
	f.write("m/a.yaml", pods("web:2"))
	f.move("m/c.yaml", "m/e.yaml")
	f.must(os.Remove(f.at("m/d.yaml")))
	f.start().wantFirst("db:1@e.yaml web:1@b.yaml | a.yaml=Refused b.yaml=Accepted e.yaml=Stale")
	if got, want := f.last.Files[0].Errors[0].String(), "a.yaml:1: metadata.name: pod/default/web is already defined in b.yaml:1"; !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOneEditParsesOneFile(t *testing.T) {
	files := folder{}
	for i := range 200 {
		files[fmt.Sprintf("m/%03d.yaml", i)] = pods(fmt.Sprintf("p%03d:1", i))
	}
	f := newFixture(t, files).start()
	f.until("all pods", func() bool { return len(catalog.List[*v1.Pod](f.last.Objects)) == len(files) })
	before := f.last
	f.write("m/000.yaml", pods("p000:2"))
	f.until("the edit", func() bool { return strings.HasPrefix(summary(f.last), "p000:2") })
	for i, pod := range catalog.List[*v1.Pod](f.last.Objects)[1:] {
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
	f := newFixture(t, folder{"m/a.yaml": pods("web:1")})
	s := scanner{root: f.at("m")}
	want := s.scan(hints{})["a.yaml"].digest
	s.cache["a.yaml"] = cachedFile{scanResult{digest: "outdated"}, s.cache["a.yaml"].stamp, true}
	if got := s.scan(h)["a.yaml"].digest; got != want {
		t.Errorf("got digest %q, want %q", got, want)
	}
}

func TestSavedFormatOneOpens(t *testing.T) {
	f := newFixture(t, folder{"m/shop/web.yaml": broken, "m/other.yaml": broken, "state/" + recordName("other.yaml"): `{"format": 1, "pa`})
	f.must(os.CopyFS(f.at("state"), os.DirFS("testdata/format1")))
	f.start().wantFirst("web:1@shop/web.yaml | other.yaml=Refused shop/web.yaml=Stale")
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	saved := folder{"state/a.json": "damaged", "state/b.json": `{"objects": {"new": "shape"}, "format": 2}`}
	f := newFixture(t, saved)
	if err := CheckSaved(f.config()); !errors.Is(err, state.ErrNewer) {
		t.Errorf("the check gave %v", err)
	}
	if err := Watch(t.Context(), f.config(), func(Snapshot) { t.Fatal("published") }); !errors.Is(err, state.ErrNewer) {
		t.Errorf("got %v", err)
	}
	for name, want := range saved {
		if got, _ := os.ReadFile(f.at(name)); string(got) != want {
			t.Errorf("%s is now %q", name, got)
		}
	}
}

func TestFailedSaveIsPublishedAndRetried(t *testing.T) {
	obstacle := "state/" + recordName("a.yaml") + ".draft"
	f := newFixture(t, folder{"m/a.yaml": pods("web:1"), obstacle + "/in-the-way": ""}).start()
	f.wantFirst("web:1@a.yaml | a.yaml=Accepted")
	f.must(os.RemoveAll(f.at(obstacle)))
	f.write("m/a.yaml", broken)
	f.want("web:1@a.yaml | a.yaml=Stale")
	f.stop()
	f.start().wantFirst("web:1@a.yaml | a.yaml=Stale")
}

func TestUnreadableRecordOfABrokenFileIsWaitedFor(t *testing.T) {
	f := newFixture(t, folder{"m/a.yaml": pods("web:1"), "m/b.yaml": pods("db:1")}).start()
	f.wantFirst("db:1@b.yaml web:1@a.yaml | a.yaml=Accepted b.yaml=Accepted")
	f.stop()
	hide := func(file string) { // reading a folder fails with EISDIR
		f.move("state/"+recordName(file), "whole")
		f.must(os.Mkdir(f.at("state/"+recordName(file)), 0o700))
	}
	hide("b.yaml")
	f.start().wantFirst("db:1@b.yaml web:1@a.yaml | a.yaml=Accepted b.yaml=Accepted")
	f.stop()

	hide("a.yaml")
	f.write("m/a.yaml", broken)
	warned, cfg := make(logLines, 10), f.config()
	cfg.Logger = slog.New(slog.NewTextHandler(warned, nil))
	f.startWith(cfg)
	if line := <-warned; !strings.Contains(line, "cannot read the last good version") {
		t.Fatal(line)
	}
	f.must(unix.Renameat2(unix.AT_FDCWD, f.at("whole"), unix.AT_FDCWD, f.at("state/"+recordName("a.yaml")), unix.RENAME_EXCHANGE))
	f.wantFirst("db:1@b.yaml web:1@a.yaml | a.yaml=Stale b.yaml=Accepted")
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}
