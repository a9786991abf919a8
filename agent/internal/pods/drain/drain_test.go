package drain

import (
	"errors"
	"strings"
	"testing"
)

// node stands in for the store and the supervisor, whose drains end at once.
type node struct {
	marked   bool
	diskErr  error
	draining string
}

func (n *node) Drained() bool { return n.marked }
func (n *node) Uncordon()     { n.draining = "" }

func (n *node) SetDrained(drained bool) error {
	if n.diskErr == nil {
		n.marked = drained
	}
	return n.diskErr
}

func (n *node) Drain(why string) <-chan error {
	result := make(chan error, 1)
	n.draining = why
	result <- nil
	return result
}

// start begins an agent.
func (n *node) start() *Drainer {
	n.draining = ""
	d := New(Config{Store: n, Supervisor: n, RuleChanged: func() {}, Unmanaged: func() error { return nil }})
	d.Resume()
	return d
}

func (n *node) want(t *testing.T, d *Drainer, why string) {
	t.Helper()
	if held := d.Rule(nil); n.draining != why || (held.Reason == "Drained") != (why != "") || !strings.HasPrefix(held.Message, why) {
		t.Errorf("pods stop because of %q and wait because of %+v, want %q", n.draining, held, why)
	}
}

func TestDrainOutlastsTheAgentUntilAnUncordon(t *testing.T) {
	var n node
	if err := n.start().Drain(); err != nil {
		t.Fatal(err)
	}
	d := n.start()
	n.want(t, d, byUser)
	if err := d.Uncordon(); err != nil {
		t.Fatal(err)
	}
	n.want(t, d, "")
	n.want(t, n.start(), "")
}

func TestDrainThatCannotBeRecordedStopsNothing(t *testing.T) {
	n := node{diskErr: errors.New("no room")}
	d := n.start()
	if err := d.Drain(); !errors.Is(err, n.diskErr) {
		t.Errorf("got %v", err)
	}
	n.want(t, d, "")
}

func TestDrainForExitIsNeitherCalledOffNorInherited(t *testing.T) {
	var n node
	d := n.start()
	if err := d.DrainForExit("the agent is exiting"); err != nil || d.Uncordon() == nil {
		t.Errorf("it was called off, or: %v", err)
	}
	n.want(t, d, "the agent is exiting")
	n.want(t, n.start(), "")
}
