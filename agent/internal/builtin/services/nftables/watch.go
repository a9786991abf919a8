package nftables

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Damage is what another program did to the kernel's rules.
type Damage struct {
	// Table says that it changed ours; Firewall, that it changed a chain of iptables that pods depend on.
	Table, Firewall bool
}

// Watcher is told of every change to the node's nftables, which includes iptables unless that is the legacy one.
type Watcher struct {
	socket          *os.File
	table, writerID string

	serial uint64 // of our latest transaction
	ours   bool   // the transaction that is being received is the agent's own
	damage Damage
}

// Watch starts to listen. It may be called beside the table's other methods.
func (t *Table) Watch() (*Watcher, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("open a netfilter socket: %w", err)
	}
	// Only a limit. An overflow costs no more than a needless repair.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20)
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)}); err != nil {
		return nil, errors.Join(fmt.Errorf("listen to nftables: %w", err), unix.Close(fd))
	}
	return &Watcher{socket: os.NewFile(uintptr(fd), "nftables"), table: t.cfg.Name, writerID: t.writerID}, nil
}

// Run reports damage until ctx ends.
func (w *Watcher) Run(ctx context.Context, report func(Damage)) error {
	defer func() { _ = w.socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = w.socket.Close() })()
	for buffer := make([]byte, 32<<10); ; {
		size, err := w.socket.Read(buffer)
		if ctx.Err() != nil {
			return nil
		} else if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return err
		}
		messages, cut := syscall.ParseNetlinkMessage(buffer[:size])
		if err != nil || cut != nil {
			report(Damage{Table: true, Firewall: true})
		}
		for _, message := range messages {
			if damage := w.handleMessage(message); damage != (Damage{}) {
				report(damage)
			}
		}
	}
}

// handleMessage returns the damage of a transaction with the message that ends it.
func (w *Watcher) handleMessage(message syscall.NetlinkMessage) (damage Damage) {
	kind := message.Header.Type & 0xff
	if kind == unix.NFT_MSG_NEWGEN {
		damage = Damage{Table: w.damage.Table && !w.ours, Firewall: w.damage.Firewall}
		w.damage, w.ours = Damage{}, false
		return damage
	}
	if len(message.Data) < nl.SizeofNfgenmsg || message.Data[0] != unix.NFPROTO_IPV4 {
		return damage
	}
	attributes, _ := nl.ParseRouteAttr(message.Data[nl.SizeofNfgenmsg:])
	text := func(id uint16) string {
		for _, a := range attributes {
			if a.Attr.Type == id {
				return unix.ByteSliceToString(a.Value)
			}
		}
		return ""
	}
	switch table := text(unix.NFTA_RULE_TABLE); { // every kind of object names its table first
	case table == w.table:
		w.damage.Table = true
		// A saved ruleset that is loaded again has an old stamp.
		if _, stamp, found := bytes.Cut(message.Data, []byte(w.writerID)); found && kind == unix.NFT_MSG_NEWRULE {
			serial, _ := strconv.ParseUint(unix.ByteSliceToString(stamp), 10, 64)
			w.ours, w.serial = serial > w.serial, max(serial, w.serial)
		}
	case table != "filter" && table != "nat" && table != "mangle":
	case kind == unix.NFT_MSG_DELTABLE:
		w.damage.Firewall = true
	case kind == unix.NFT_MSG_DELRULE:
		needed := []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}
		chain := text(unix.NFTA_RULE_CHAIN)
		w.damage.Firewall = w.damage.Firewall || slices.Contains(needed, chain) || strings.HasPrefix(chain, "PODHERD-")
	case kind == unix.NFT_MSG_NEWRULE && table == "filter": // the rule that limits forwarding must stay the last
		w.damage.Firewall = w.damage.Firewall || text(unix.NFTA_RULE_CHAIN) == "FORWARD"
	}
	return damage
}
