package nftables

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"sigs.k8s.io/knftables"

	"podherd/internal/deadline"
)

const (
	nftTimeout = 30 * time.Second
	// stampChain is rewritten by each of our transactions, which tells them from other programs'.
	stampChain = "stamp"
)

// Config describes the table.
type Config struct {
	Name string
	// Bridge is the pods' interface, or "" if that is not known.
	Bridge string
	// DNS is where the name server listens. Port 53 of its address leads there.
	DNS netip.AddrPort
	// ClusterDNS takes that address's place for [Table.ApplyInFront].
	ClusterDNS netip.Addr
}

// Table belongs to one goroutine, but for Watch and RestoreLocalhost.
type Table struct {
	cfg          Config
	nft          knftables.Interface
	writerID     string
	serial       uint64
	applied      *ruleset // nil if the kernel's rules are not known
	flowsCleared []Port   // the ports for which no stale flow is left
	// localhostOpen says that a port on 127.0.0.1 leads to a pod.
	localhostOpen atomic.Bool
}

// New touches nothing.
func New(cfg Config) *Table { return &Table{cfg: cfg, writerID: rand.Text() + "-"} }

// Inherit names, before the first Apply, the UDP ports of the last agent's rules. Flows may still follow those.
// A Cluster with port 0 stands for all ports of that address.
func (t *Table) Inherit(ports []Port) { t.flowsCleared = ports }

// Invalidate makes the next Apply write every rule again.
func (t *Table) Invalidate() { t.applied = nil }

// Apply makes the kernel forward exactly these ports, in one step. It writes only the chains that differ.
func (t *Table) Apply(ctx context.Context, ports []Port, kept []Kept) error {
	// Queries and lookups that came while the rules were missing have left flows too.
	dns := Port{Protocol: "UDP", Cluster: netip.AddrPortFrom(t.cfg.DNS.Addr(), 53), Endpoints: []netip.AddrPort{t.cfg.DNS}}
	if err := t.apply(ctx, t.cfg.render(ports, kept), slices.Concat(keptRoutes(kept), udpOnly(ports), []Port{dns})); err != nil {
		return err
	}
	t.localhostOpen.Store(slices.ContainsFunc(ports, func(p Port) bool { return len(p.External) > 0 && len(p.Endpoints) > 0 }))
	return t.RestoreLocalhost()
}

// apply also ends the flows that no longer lead where datagrams do.
func (t *Table) apply(ctx context.Context, next ruleset, datagrams []Port) error {
	ctx, cancel := context.WithTimeout(ctx, nftTimeout)
	defer cancel()
	if err := t.connect(); err != nil {
		return err
	}
	rewriteAll := t.applied == nil
	if rewriteAll || t.update(ctx, *t.applied, next) != nil {
		t.applied, rewriteAll = nil, true
		if err := t.rewrite(ctx, next); err != nil {
			return fmt.Errorf("write the nftables table %s: %w", t.cfg.Name, err)
		}
	}
	t.applied = &next
	if rewriteAll || !slices.EqualFunc(t.flowsCleared, datagrams, sameRoutes) {
		if err := clearFlows(t.flowsCleared, datagrams); err != nil {
			return fmt.Errorf("clear stale UDP flows: %w", err)
		}
		t.flowsCleared = datagrams
	}
	return nil
}

func (t *Table) connect() (err error) {
	if t.nft != nil {
		return nil
	}
	// This runs nft, and takes no context.
	if t.nft, err = deadline.Call("nft", nftTimeout, func() (knftables.Interface, error) {
		return knftables.New(knftables.IPv4Family, t.cfg.Name, knftables.NoObjectCommentEmulation)
	}); err != nil {
		t.nft = nil
		return fmt.Errorf("run nft: %w (is the package nftables installed?)", err)
	}
	return nil
}

func (t *Table) update(ctx context.Context, old, next ruleset) error {
	tx := t.nft.NewTransaction()
	if write(tx, old, next); tx.NumOperations() == 0 {
		return nil
	}
	return t.commit(ctx, tx)
}

// rewrite keeps the hooks and the clients' affinities if it can, so that traffic notices nothing.
func (t *Table) rewrite(ctx context.Context, next ruleset) error {
	if found, err := t.nft.ListAll(ctx); err == nil && len(found["chain"]) > 0 {
		old := ruleset{chains: map[string][]string{}, sets: map[string]bool{}}
		for _, chain := range found["chain"] {
			if _, wanted := next.chains[chain]; !wanted && chain != stampChain {
				old.chains[chain] = nil
			}
		}
		for _, set := range found["set"] {
			old.sets[set] = true
		}
		tx := t.nft.NewTransaction()
		tx.Add(&knftables.Table{})
		if write(tx, old, next); t.commit(ctx, tx) == nil {
			return nil
		}
	}
	tx := t.deletion()
	tx.Add(&knftables.Table{})
	write(tx, ruleset{}, next)
	return t.commit(ctx, tx)
}

func (t *Table) deletion() *knftables.Transaction {
	tx := t.nft.NewTransaction()
	tx.Add(&knftables.Table{}) // deleting what is not there would fail
	tx.Delete(&knftables.Table{})
	return tx
}

func (t *Table) commit(ctx context.Context, tx *knftables.Transaction) error {
	t.serial++
	tx.Add(&knftables.Chain{Name: stampChain})
	tx.Flush(&knftables.Chain{Name: stampChain})
	tx.Add(&knftables.Rule{Chain: stampChain, Rule: "return", Comment: new(t.writerID + strconv.FormatUint(t.serial, 10))})
	return t.nft.Run(ctx, tx)
}

// write adds to tx the steps from one ruleset to the next.
func write(tx *knftables.Transaction, old, next ruleset) {
	for set := range next.sets {
		if !old.sets[set] {
			tx.Add(&knftables.Set{Name: set, Type: "ipv4_addr", Flags: []knftables.SetFlag{knftables.DynamicFlag, knftables.TimeoutFlag}})
		}
	}
	var changed, gone []string
	for _, chain := range slices.Sorted(maps.Keys(next.chains)) {
		if rules, had := old.chains[chain]; !had || !slices.Equal(rules, next.chains[chain]) {
			changed = append(changed, chain)
			tx.Add(declare(chain))
			tx.Flush(&knftables.Chain{Name: chain})
		}
	}
	for _, chain := range changed {
		for _, rule := range next.chains[chain] {
			tx.Add(&knftables.Rule{Chain: chain, Rule: rule})
		}
	}
	for chain := range old.chains {
		if _, kept := next.chains[chain]; !kept {
			gone = append(gone, chain)
			tx.Flush(&knftables.Chain{Name: chain}) // all first: they may refer to each other
		}
	}
	for _, chain := range gone {
		tx.Delete(&knftables.Chain{Name: chain})
	}
	for set := range old.sets {
		if !next.sets[set] {
			tx.Delete(&knftables.Set{Name: set})
		}
	}
}

// declare hooks the chains that are named after a hook. Translation comes just
// before that of iptables, so that the order does not depend on who started first.
func declare(name string) *knftables.Chain {
	hooked := func(kind knftables.BaseChainType, priority knftables.BaseChainPriority) *knftables.Chain {
		return &knftables.Chain{Name: name, Type: &kind, Hook: new(knftables.BaseChainHook(strings.TrimPrefix(name, "raw-"))), Priority: &priority, Policy: new(knftables.AcceptPolicy)}
	}
	switch name {
	case "prerouting", "output":
		return hooked(knftables.NATType, "-101")
	case "postrouting":
		return hooked(knftables.NATType, "99")
	case "raw-prerouting": // before connection tracking
		return hooked(knftables.FilterType, "-301")
	case "raw-output":
		return hooked(knftables.RouteType, "-301")
	case "input":
		return hooked(knftables.FilterType, "0")
	}
	return &knftables.Chain{Name: name}
}

// RestoreLocalhost lets a connection to 127.0.0.1 leave for a pod. The setting goes with the bridge, which may be missing.
func (t *Table) RestoreLocalhost() error {
	if t.cfg.Bridge == "" || !t.localhostOpen.Load() {
		return nil
	}
	err := os.WriteFile("/proc/sys/net/ipv4/conf/"+t.cfg.Bridge+"/route_localnet", []byte("1"), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Remove deletes the table.
func (t *Table) Remove(ctx context.Context) error {
	if t.connect() != nil {
		return nil //nolint:nilerr // without nft no table was made
	}
	ctx, cancel := context.WithTimeout(ctx, nftTimeout)
	defer cancel()
	t.applied = nil
	return t.nft.Run(ctx, t.deletion())
}
