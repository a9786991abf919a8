package network

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
)

const (
	// The add-on's files are looked at often while pods wait for them, and seldom otherwise.
	addOnAwaited, addOnPresent = 250 * time.Millisecond, 5 * time.Second
	addOnRulesPeriod           = time.Minute
	// hintChain tells the images of kube-proxy and of network add-ons which of iptables' backends the node uses.
	hintChain = "KUBE-IPTABLES-HINT"
	// nodeRulesRecord is there while the node may have nodeRules.
	nodeRulesRecord = "node-rules"
)

// Ready returns why the add-on's plugins cannot attach a pod yet. It does not block.
func (n *Network) Ready() error { return *n.notReady.Load() }

// checkAddOn reports whether the answer of Ready has changed.
func (n *Network) checkAddOn() bool {
	list, err := n.loadUserPlugins()
	for i := 0; err == nil && i < len(list.Plugins); i++ {
		_, err = invoke.FindInPath(list.Plugins[i].Network.Type, n.BinDirs)
	}
	if err != nil {
		err = fmt.Errorf("NetworkReady=false reason:NetworkPluginNotReady message:%w", err)
	}
	return fmt.Sprint(*n.notReady.Swap(&err)) != fmt.Sprint(err)
}

func (n *Network) followAddOn() {
	for {
		pause := addOnPresent
		if n.Ready() != nil {
			pause = addOnAwaited
		}
		if !n.sleep(pause) {
			return
		} else if n.checkAddOn() {
			n.Changed()
		}
		if n.keepsIP.Load() { // until the API server answers, of which the kernel says nothing
			signal(n.recheck)
		}
	}
}

// openAddOn keeps the built-in bridge for the pods that are still on it.
func (n *Network) openAddOn() {
	leased, _ := n.leases.list()
	hadBridge := len(leased) > 0 || n.recorded(turnedOnRecord) || n.recorded(foundOnRecord)
	n.formerBridge.Store(hadBridge)
	n.checkAddOn()
	n.keepAttached()
	n.maintainer.Go(n.followAddOn)
	n.maintainer.Go(func() { n.maintainAddOnRules(hadBridge) })
}

func (n *Network) recorded(name string) bool {
	_, err := os.Stat(filepath.Join(n.Dir, name))
	return err == nil
}

// retireBridge deletes the built-in bridge once its last pod has gone.
func (n *Network) retireBridge() error {
	if !n.formerBridge.Load() {
		return nil
	} else if leased, err := n.leases.list(); err != nil || len(leased) > 0 {
		return err
	} else if err := n.deleteBridge(); err != nil {
		return err
	}
	n.formerBridge.Store(false)
	n.Restore()
	return nil
}

// maintainAddOnRules never limits forwarding or turns it off: the add-on's pods need it.
func (n *Network) maintainAddOnRules(bridgeRules bool) {
	for failing := false; ; {
		err := n.setNodeRules(n.NodeRules)
		if wanted := n.formerBridge.Load(); bridgeRules {
			_, failed := setRules(n.rules(), wanted)
			_, _ = setRules(n.clampRules(), wanted) // iptables may lack TCPMSS
			if failed = cmp.Or(failed, n.setLimit(nil)); wanted {
				failed = cmp.Or(failed, ensureSysctl(ipForward, "1"), n.restorePorts())
			}
			bridgeRules, err = wanted || failed != nil, cmp.Or(err, failed)
		}
		if n.recorded(routedRecord) {
			err = cmp.Or(err, n.setRoutedRules(), n.restorePorts())
		}
		if err != nil && !failing {
			n.Logger.Warn("cannot set the node's firewall rules", "reason", err)
		}
		failing = err != nil
		select {
		case <-n.closing:
			return
		case <-n.restore:
		case <-time.After(addOnRulesPeriod):
		}
	}
}

// setNodeRules keeps others from the node's loopback, which kube-proxy and the portmap plugin open with route_localnet.
func (n *Network) setNodeRules(wanted bool) error {
	guard := []rule{{"filter", "INPUT", commented("!", "-s", "127.0.0.0/8", "-d", "127.0.0.0/8", "-m", "conntrack", "!", "--ctstate", "RELATED,ESTABLISHED,DNAT", "-j", "DROP")}}
	record := filepath.Join(n.Dir, nodeRulesRecord)
	if !wanted {
		if !n.recorded(nodeRulesRecord) {
			return nil
		} else if _, err := setRules(guard, false); err != nil {
			return err
		}
		_, _ = iptables("--table", "mangle", "--delete-chain", hintChain) // a reload of the firewall may have done it
		return os.Remove(record)
	}
	recordErr := cmp.Or(os.MkdirAll(n.Dir, 0o700), os.WriteFile(record, nil, 0o600))
	changed, err := setRules(guard, true)
	if changed {
		_, _ = iptables("--table", "mangle", "--new-chain", hintChain) // fails if it is there
	}
	return errors.Join(recordErr, err)
}
