package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// networkChanged does not block, and may be called before the parts have started.
func (a *agent) networkChanged() {
	select {
	case a.networkChanges <- struct{}{}:
	default:
	}
}

// followNetwork tells Services of each change to the node's network, and pods of a new address.
func (a *agent) followNetwork(ctx context.Context, hostIP string, addresses []string) {
	var reported string
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.networkChanges:
		}
		a.services.NetworkChanged()
		if ready := fmt.Sprint(a.runtime.NetworkReady(), a.runtime.HostIP()); ready != reported {
			reported = ready
			a.cluster.recheckNode()
			if a.cluster != nil {
				a.supervisor.ObjectsChanged() // which also ends the back-off of pods that wait for the network
			}
		}
		now, all := a.runtime.HostIP(), a.runtime.HostAddresses()
		if now != hostIP || !slices.Equal(all, addresses) {
			a.supervisor.HostIPChanged()
		}
		if now != hostIP {
			a.publishIngresses()
			a.repaired("address", fmt.Sprintf("The node's address changed from %s to %s; pods and Services follow it", hostIP, now))
		}
		hostIP, addresses = now, all
	}
}

// listenForMetrics also takes an address that the node does not have yet, such as the bridge's or one that DHCP will bring.
func (a *agent) listenForMetrics(ctx context.Context) (net.Listener, error) {
	listener, err := net.Listen("tcp", a.cfg.MetricsAddress)
	if !errors.Is(err, unix.EADDRNOTAVAIL) {
		return listener, err
	}
	a.cfg.Logger.Info("metrics will be served once the node has their address", "address", a.cfg.MetricsAddress)
	early := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		failed := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
		return errors.Join(failed, err)
	}}
	return early.Listen(ctx, "tcp", a.cfg.MetricsAddress)
}
