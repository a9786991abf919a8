package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"podherd/internal/testself"
	"podherd/runtime/internal/logs/logfile"
)

func TestARunFromStartToRemoval(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	app := n.start(run)
	_, err := app.stderr.WriteString("oops\r\n")
	must(t, err)
	until(t, "stderr arrives", func() bool { return n.text(run) == "oops\n" })
	app.print("hello\nend")
	app.exit()
	same(t, n.final(run), "oops\nhello\nend")

	link := filepath.Join(n.config.LogDir, "../containers/web_shop_app-"+run.ID+".log")
	target, err := os.Readlink(link)
	must(t, err)
	same(t, target, n.config.LogDir+"/shop_web_u1/app/0.log")
	raw, err := os.ReadFile(link)
	must(t, err)
	same(t, regexp.MustCompile(`(?m)^\S+\.\d{9}Z`).ReplaceAllString(string(raw), "T"), "T stderr F oops\nT stdout F hello\nT stdout P end\n")
	if info, err := os.Stat(link); err != nil || info.Mode()&^0o640 != 0 {
		t.Errorf("got %v, %v", info, err)
	}

	for range 2 {
		must(t, n.Remove(run))
	}
	same(t, strings.Join(n.folders(), " "), "")
	same(t, n.final(run), "oops\nhello\nend")
	for range 2 {
		must(t, n.RemovePod("shop", "web", "u1"))
	}
	_, err = os.Lstat(link)
	for _, err := range []error{err, n.Read(t.Context(), run, Query{Follow: true}, io.Discard)} {
		if !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("after RemovePod: %v", err)
		}
	}
}

func TestOnlyThePreviousRunsLogIsKept(t *testing.T) {
	n := newNode(t)
	for number := range 12 {
		run := runNumber(number)
		n.start(run).exit()
		n.final(run)
		must(t, n.Remove(run))
		must(t, os.WriteFile(n.layout.log(run)+".20260101-000000.gz", nil, 0o600))
	}
	for dir, want := range map[string]string{
		"shop_web_u1/app": "10.log 10.log.20260101-000000.gz 11.log 11.log.20260101-000000.gz",
		"../containers":   fmt.Sprintf("web_shop_app-%064d.log web_shop_app-%064d.log", 10, 11),
	} {
		names, err := fs.Glob(os.DirFS(filepath.Join(n.config.LogDir, dir)), "*")
		must(t, err)
		same(t, strings.Join(names, " "), want)
	}
}

func TestNames(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	run.Pod = strings.Repeat("p", 253)
	app := n.start(run)
	app.print("long\n")
	app.exit()
	same(t, n.final(run), "long\n")
	_, err := os.Stat(n.layout.link(run))
	must(t, err)
	must(t, n.RemovePod(run.Namespace, run.Pod, run.UID))
	if _, err := os.Lstat(n.layout.link(run)); err == nil {
		t.Error("the symlink outlived its pod")
	}

	run.Container = ".."
	_, err = n.Prepare(run)
	if err == nil || n.Read(t.Context(), run, Query{}, io.Discard) == nil || n.RemovePod("a", "b", "../..") == nil {
		t.Error("a name that leaves the log folder was accepted")
	}
}

func TestPrepareIsRepeatable(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	first, err := n.Prepare(run)
	must(t, err)
	must(t, n.Close())
	must(t, os.Mkdir(filepath.Join(n.config.Dir, "half-made"), 0o700))
	n.open()
	again, err := n.Prepare(run)
	must(t, err)
	same(t, again.Stdout, first.Stdout)

	must(t, n.Remove(run)) // the task could not be made
	for _, want := range []string{"x\n", "x\nx\n"} {
		app := n.start(run)
		app.print("x\n")
		app.exit()
		same(t, n.final(run), want)
	}
	must(t, n.Remove(run))
	same(t, strings.Join(n.folders(), " "), "")
}

func TestOutputFlowsWhileTheAgentIsDown(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	app, want := n.start(run), numbered(0, 300000, 1)
	app.print("up\n")
	until(t, "the keeper reads", func() bool { return n.text(run) != "" })
	pid := n.keeperPID()
	must(t, n.Close())
	app.print(want)
	n.open()
	must(t, n.Attach(t.Context(), run))
	app.exit()
	same(t, n.final(run), "up\n"+want)
	if now := n.keeperPID(); now != pid {
		t.Errorf("keeper %d was replaced by %d", pid, now)
	}
}

func TestAnUnfinishedLineShowsWhileItsContainerRuns(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	app, want := n.start(run), ""
	for i, text := range []string{"Password: ", "\xe2\x82", "\xac\r", "50%\nnext", " and last\n"} {
		app.print(text)
		if i == 2 {
			n.killKeeper()
		}
		want += text
		until(t, fmt.Sprintf("the log is %q", want), func() bool { return n.text(run) == want })
	}
}

func TestTheKeeperActsOnRunsThatEndWithNoAgent(t *testing.T) {
	n := newNode(t)
	before, during := n.start(runNumber(0)), n.start(runNumber(1))
	before.exit()
	n.final(runNumber(0))
	must(t, n.Close())
	during.exit()
	for number := range 2 {
		until(t, "the keeper acts", func() bool {
			_, err := os.Stat(unattendedMarker(n.config.Dir, runNumber(number)))
			return err == nil
		})
	}
	n.open()
}

func TestAKilledKeeperLosesAndRepeatsNothing(t *testing.T) {
	n := newNode(t)
	const rounds, lines = 60, 8000
	var apps [2]task
	var want, followed [2]strings.Builder
	var followers sync.WaitGroup
	ended := make(chan struct{}) // the followers outlast each client
	for i := range apps {
		apps[i] = n.start(runNumber(i))
		reader, err := os.Open(apps[i].stdout.Name()) // a shim holds one, against SIGPIPE
		must(t, err)
		t.Cleanup(func() { _ = reader.Close() })
		path := n.layout.log(runNumber(i))
		followers.Go(func() {
			if err := logfile.Read(t.Context(), path, Query{Follow: true}, ended, &followed[i]); err != nil {
				t.Error(err)
			}
		})
	}
	for round := range rounds {
		var writers sync.WaitGroup
		for i, app := range apps {
			text := numbered(round*lines, (round+1)*lines, 10+i*30) + strings.Repeat("x", round*1000)
			want[i].WriteString(text)
			if i == 1 { // more than a pipe holds, so the keeper is at work when this returns
				app.print(text[:100000+round*3000])
				text = text[100000+round*3000:]
			}
			writers.Go(func() { app.print(text) })
		}
		n.killKeeper()
		must(t, n.Close()) // a new client has no crash-loop pause to wait out
		n.open()
		writers.Wait()
	}
	for i, app := range apps {
		app.exit()
		same(t, n.final(runNumber(i)), want[i].String())
	}
	close(ended)
	followers.Wait()
	for i := range apps {
		same(t, followed[i].String(), want[i].String())
	}
}

func TestAFrozenKeeperBlocksNothingAndTheNextOneCatchesUp(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	pid := n.keeperPID()
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	app := n.start(run)
	app.print("last words")
	app.exit()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	n.WaitEnd(cancelled, run)
	must(t, n.Remove(run))
	n.killKeeper()
	same(t, n.final(run), "last words")
	until(t, "the FIFOs are gone", func() bool { return len(n.folders()) == 0 })
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("the dead keeper was not reaped: %v", err)
	}
}

func TestAKeeperOfAnotherVersionIsReplaced(t *testing.T) {
	n, run := newNodeWith(t, "old-keeper"), runNumber(0)
	app := n.start(run)
	app.print("kept\n")
	app.exit()
	same(t, n.final(run), "kept\n")
	argv, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", n.keeperPID()))
	must(t, err)
	want := slices.Concat([]string{"podherd"}, testself.Command()[1:], []string{"log-keeper", n.config.Dir})
	same(t, string(argv), strings.Join(want, "\x00")+"\x00")
}

func TestOneKeeperPerFolderUntilShutdown(t *testing.T) {
	n := newNode(t)
	pid := n.keeperPID()
	if err := Keep(t.Context(), n.config.Dir, nil, n.config.Logger); err == nil {
		t.Error("a second keeper ran")
	}
	must(t, n.Shutdown())
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("the keeper is still there: %v", err)
	}
}

func TestOpenFailsIfTheKeeperCannotStart(t *testing.T) {
	dir := t.TempDir()
	if _, err := Open(Config{Dir: dir, LogDir: dir, Command: []string{dir + "/missing"}}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestARemovedPodsLogDoesNotComeBack(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	app, text := n.start(run), numbered(0, 50000, 10)
	app.print(text)
	must(t, n.RemovePod("shop", "web", "u1"))
	until(t, "nobody reads the FIFO", func() bool {
		_, err := app.stdout.WriteString(text)
		return errors.Is(err, syscall.EPIPE)
	})
	if left, err := os.ReadDir(n.config.LogDir); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
}

func TestRotationKeepsFiveFiles(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	app, all := n.start(run), numbered(0, 65000, 1000)
	app.print(all)
	app.exit()
	kept := n.final(run)
	if len(kept) < 38<<20 || !strings.HasSuffix(all, "\n"+kept) {
		t.Errorf("%d bytes are left, and they must be whole last lines", len(kept))
	}
	want := regexp.MustCompile(`^0\.log( 0\.log\.\d{8}-\d{6}\.gz){3} 0\.log\.\d{8}-\d{6}$`)
	until(t, "all but the newest rotated file are compressed", func() bool {
		names, _ := fs.Glob(os.DirFS(filepath.Dir(n.layout.log(run))), "*")
		return want.MatchString(strings.Join(names, " "))
	})
	same(t, n.text(run), kept)
}
