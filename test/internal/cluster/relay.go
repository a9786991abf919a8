package cluster

import (
	"cmp"
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"

	"podherd/test/internal/node"
)

const relayAddress = node.Address + ":16443"

// A Relay stands between the agent and the API server, which the test and the control plane reach directly. It outlasts PowerCut.
type Relay struct {
	c        *Cluster
	cut      func() // nil while it is
	dropping atomic.Bool
}

// JoinThroughRelay is Join for a story with partitions.
func (c *Cluster) JoinThroughRelay() *Relay {
	c.Helper()
	c.Exec(cmp.Or(c.Agent.Program, node.Podherd), append([]string{"join"}, c.JoinArgs()...)...)
	membership := node.StateDir + "/cluster/membership.json"
	c.WriteFile(membership, strings.Replace(c.ReadFile(membership), Address, relayAddress, 1))
	r := &Relay{c: c}
	r.Heal()
	c.Cleanup(func() {
		c.deletePods()
		r.Cut()
	})
	c.UsePodNetwork()
	c.StartAgent()
	c.WaitNodeReady()
	return r
}

// Drop loses all that is sent, with no word to either end, until Cut.
func (r *Relay) Drop() { r.dropping.Store(true) }

// Cut closes the agent's connections, and refuses new ones.
func (r *Relay) Cut() {
	defer r.dropping.Store(false)
	if r.cut != nil {
		r.cut()
		r.cut = nil
	}
}

// Heal undoes Cut.
func (r *Relay) Heal() {
	r.c.Helper()
	if r.cut != nil {
		return
	}
	listener, err := net.Listen("tcp", relayAddress)
	r.c.Must(err)
	open, cancel := context.WithCancel(context.Background())
	r.cut = func() { cancel(); _ = listener.Close() }
	go func() {
		for {
			agent, err := listener.Accept()
			if err != nil {
				return
			}
			go r.pass(open, agent)
		}
	}()
}

type lossyWriter struct {
	io.Writer
	dropping *atomic.Bool
}

func (w lossyWriter) Write(data []byte) (int, error) {
	if w.dropping.Load() {
		return len(data), nil
	}
	return w.Writer.Write(data)
}

func (r *Relay) pass(open context.Context, agent net.Conn) {
	defer agent.Close()
	server, err := new(net.Dialer).DialContext(open, "tcp", Address)
	if err != nil {
		return
	}
	defer server.Close()
	ended := make(chan struct{}, 2)
	for _, ends := range [][2]net.Conn{{agent, server}, {server, agent}} {
		go func() {
			_, _ = io.Copy(lossyWriter{ends[0], &r.dropping}, ends[1])
			ended <- struct{}{}
		}()
	}
	select {
	case <-ended:
	case <-open.Done():
	}
}
