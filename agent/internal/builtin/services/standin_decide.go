package services

import "time"

const (
	// settleTime lets the pods' statuses reach the cluster, and come back as endpoints.
	settleTime = 10 * time.Second
	// longestBackoff is the longest that client-go waits before it tries the API server again.
	longestBackoff = time.Minute
	// proxyTimeout is how long kube-proxy may disagree about a pod before its word is taken.
	proxyTimeout = 5 * time.Minute
)

// replaced is what a [StandIn] does in the add-ons' place. It is stored until a reboot: add fields, and change none.
type replaced struct {
	Format int `json:"format"`
	// Services are forwarded to this node's pods, and Names answered.
	Services bool `json:"services"`
	Names    bool `json:"names"`
	// Stale says that kube-proxy has rules from before the node was cut off, and Outage for how long it may have missed changes.
	Stale  bool          `json:"stale,omitempty"`
	Outage time.Duration `json:"outage,omitempty"`

	silent bool // the cluster's name servers did not answer at the last look
}

// look is how the node finds its cluster and the add-ons.
type look struct {
	// At most one of these is not zero.
	cutOffFor, connectedFor time.Duration
	// kube-proxy has rules; they can be read; and they lead to this node's pods wherever podherd's do.
	proxyPresent, proxyReadable, proxyAgrees bool
	namesAnswer                              bool
}

func (d replaced) any() bool { return d.Services || d.Names }

// settled reports whether what the add-ons do can be trusted to last. Stale rules
// look right, until kube-proxy connects and learns that the pods were marked as not ready.
func (d replaced) settled(connectedFor time.Duration) bool {
	if d.Stale {
		connectedFor -= d.Outage
	}
	return connectedFor >= settleTime
}

// next decides what to stand in for.
func (d replaced) next(l look) replaced {
	switch {
	case l.cutOffFor > 0:
		// Name servers that still answer know more than this node does, so with kube-proxy's rules they get a second chance.
		d.Names = d.Names || !l.namesAnswer && (d.silent || !l.proxyPresent)
		d.Services, d.Stale, d.silent = true, l.proxyPresent, !l.namesAnswer
		d.Outage = max(d.Outage, min(l.cutOffFor+settleTime, longestBackoff).Truncate(settleTime))
	case d.settled(l.connectedFor):
		serves := l.namesAnswer // which shows that something forwards Services, such as IPVS or Cilium
		if l.proxyReadable {
			serves = l.proxyAgrees || l.connectedFor >= proxyTimeout
		}
		d.Services, d.Names = d.Services && !serves, d.Names && !l.namesAnswer
	}
	return d
}
