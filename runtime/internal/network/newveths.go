package network

import (
	"encoding/binary"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// attachTime is how long a pod's veth may look wrong before the network is checked.
const attachTime = 100 * time.Millisecond

// vethChange is what the kernel says of the node's end of a pod's link.
type vethChange struct {
	index       uint32
	deleted, up bool
	master, mtu int
}

// parseVethChange returns false for a message about anything else.
func parseVethChange(message syscall.NetlinkMessage) (c vethChange, isVeth bool) {
	kind := message.Header.Type
	if kind != unix.RTM_NEWLINK && kind != unix.RTM_DELLINK || len(message.Data) < unix.SizeofIfInfomsg {
		return c, false
	}
	number := binary.NativeEndian.Uint32
	c = vethChange{index: number(message.Data[4:]), deleted: kind == unix.RTM_DELLINK, up: number(message.Data[8:])&unix.IFF_UP != 0}
	attributes, _ := syscall.ParseNetlinkRouteAttr(&message) // without them it is no veth
	for _, a := range attributes {
		switch {
		case a.Attr.Type == unix.IFLA_IFNAME:
			name := unix.ByteSliceToString(a.Value)
			isVeth = strings.HasPrefix(name, "veth") && len(name) == len(hostVethName(""))
		case a.Attr.Type == unix.IFLA_MASTER && len(a.Value) == 4:
			c.master = int(number(a.Value))
		case a.Attr.Type == unix.IFLA_MTU && len(a.Value) == 4:
			c.mtu = int(number(a.Value))
		}
	}
	return c, isVeth
}

// unsettledVeths holds a timer for each veth that looked wrong when the kernel last spoke of it. A check
// reads the links of all pods, so one for every veth that is being attached would make each start cost more than the last.
type unsettledVeths map[uint32]*time.Timer

// note calls check unless the veth is, or soon will be, up on the bridge with that index and MTU.
func (u unsettledVeths) note(c vethChange, bridge, mtu int, check func()) {
	timer := u[c.index]
	switch settled := c.up && c.master == bridge && bridge != 0 && c.mtu == mtu; {
	case c.deleted || settled:
		if delete(u, c.index); timer != nil {
			timer.Stop()
		}
		if c.deleted {
			check()
		}
	case timer == nil:
		u[c.index] = time.AfterFunc(attachTime, check)
	default:
		timer.Reset(attachTime)
	}
}
