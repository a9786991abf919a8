package logs

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func note(lines int) string {
	return fmt.Sprintf("podherd: dropped %d lines that could not be written to the log\n", lines)
}

// limitFiles makes the keeper's writes fail once a file has the given size.
func (n *node) limitFiles(size uint64) {
	var limit unix.Rlimit
	must(n.t, unix.Prlimit(n.keeperPID(), unix.RLIMIT_FSIZE, nil, &limit))
	limit.Cur = min(size, limit.Max)
	must(n.t, unix.Prlimit(n.keeperPID(), unix.RLIMIT_FSIZE, &limit, nil))
}

func TestAFullDiskDropsCountsAndRecovers(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	const recordSize, kept, lines = 51, 100, 50000
	n.limitFiles(kept*recordSize + 20)
	app := n.start(run)
	app.print(numbered(0, lines, 10))
	until(t, "the drops are reported", func() bool { return n.dropped.Load() == lines-kept })
	if info, err := os.Stat(n.layout.log(run)); err != nil || info.Size() != kept*recordSize {
		t.Fatalf("a record is cut short: %v, %v", info, err)
	}
	n.limitFiles(unix.RLIM_INFINITY)
	want := numbered(0, kept, 10) + note(lines-kept)
	until(t, "the log mentions the drops", func() bool { return n.text(run) == want })
	app.print("healed\n")
	app.exit()
	same(t, n.final(run), want+"healed\n")
}

func TestALineThatLostItsEndIsNotJoinedToTheNext(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	n.limitFiles(16<<10 + 50)
	app := n.start(run)
	app.print(strings.Repeat("x", 16<<10+100) + "\n")
	until(t, "the drop is reported", func() bool { return n.dropped.Load() == 1 })
	n.killKeeper() // its successor has no limit
	app.print("next\n")
	app.exit()
	same(t, n.final(run), strings.Repeat("x", 16<<10)+"\n"+note(1)+"next\n")
}

func TestLoggingRecoversOnceTheLogFolderCanBeMade(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	must(t, os.WriteFile(n.config.LogDir, nil, 0o600))
	app := n.start(run)
	app.print(numbered(0, 50000, 10))
	until(t, "the drops are reported", func() bool { return n.dropped.Load() == 50000 })
	must(t, os.Remove(n.config.LogDir))
	app.print("healed\n")
	app.exit()
	same(t, n.final(run), note(50000)+"healed\n")
}

func TestAFullRunFolderLosesNothing(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	app, want := n.create(run), numbered(0, 50000, 10)
	spool := app.stdout.Name() + ".spool"
	must(t, os.Remove(spool))
	must(t, os.Symlink("/dev/full", spool))
	must(t, n.Attach(t.Context(), run))
	app.print(want)
	app.exit()
	same(t, n.final(run), want)
}

func TestTheSpoolGivesItsSpaceBack(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	app := n.start(run)
	app.print(numbered(0, 5000, 1000))
	app.exit()
	n.final(run)
	var spool unix.Stat_t
	must(t, unix.Stat(app.stdout.Name()+".spool", &spool))
	if used := spool.Blocks * 512; used > 256<<10 {
		t.Errorf("the spool takes %d bytes", used)
	}
}

func TestALogThatIsDeletedOrEmptiedGoesOn(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	app := n.start(run)
	for _, free := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 0) }} {
		app.print("before\n")
		until(t, "the line arrives", func() bool { return strings.HasSuffix(n.text(run), "before\n") })
		must(t, free(n.layout.log(run)))
		app.print("after\n")
		until(t, "the log starts afresh", func() bool { return n.text(run) == "after\n" })
	}
}

func TestAFIFOInPlaceOfALogBlocksNothing(t *testing.T) {
	n, run, other := newNode(t), runNumber(0), runNumber(1)
	app := n.start(run)
	must(t, unix.Mkfifo(n.layout.log(run)+".fifo", 0o600))
	must(t, os.Rename(n.layout.log(run)+".fifo", n.layout.log(run)))
	app.print(numbered(0, 50000, 10))
	until(t, "the drops are reported", func() bool { return n.dropped.Load() == 50000 })
	if err := n.Read(t.Context(), run, Query{}, io.Discard); !strings.HasSuffix(fmt.Sprint(err), "0.log is not a regular file") {
		t.Errorf("got %v", err)
	}
	app = n.start(other)
	app.print("unaffected\n")
	app.exit()
	same(t, n.final(other), "unaffected\n")
}
