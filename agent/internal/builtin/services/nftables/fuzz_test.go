package nftables

import (
	"slices"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Damage is reported only with the message that ends a transaction.
func FuzzNotification(f *testing.F) {
	for _, table := range []string{"podherd", "filter"} {
		f.Add(uint8(unix.NFT_MSG_NEWRULE), slices.Concat([]byte{unix.NFPROTO_IPV4, 0, 0, 0},
			nl.NewRtAttr(unix.NFTA_RULE_TABLE, nl.ZeroTerminated(table)).Serialize(),
			nl.NewRtAttr(unix.NFTA_RULE_USERDATA, nl.ZeroTerminated("writer-7")).Serialize()))
	}
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) {
		w := Watcher{table: "podherd", writerID: "writer-"}
		data = append(data, make([]byte, -len(data)&3)...) // the kernel pads to whole words
		if damage := w.handleMessage(syscall.NetlinkMessage{Header: syscall.NlMsghdr{Type: uint16(kind)}, Data: data}); damage != (Damage{}) {
			t.Errorf("got %+v", damage)
		}
	})
}
