package dns

import (
	"errors"
	"io/fs"

	"github.com/vishvananda/netlink"
)

// RestoreAddress puts the address of a running server back on the node, and reports whether it was missing.
func (p *Process) RestoreAddress() (restored bool, err error) {
	if err = changeAddress(netlink.AddrAdd, p.Address); errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}
