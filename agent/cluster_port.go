package agent

import (
	"cmp"
	"context"
	"crypto/x509"
	"net/netip"
	"time"

	"podherd/agent/internal/serve/api"
	"podherd/agent/internal/serve/kubelet"
	"podherd/agent/internal/status/metrics"
)

// servePort answers the cluster on port 10250 until ctx ends.
func (a *agent) servePort(ctx context.Context) {
	c := a.cluster
	clientCAs := x509.NewCertPool()
	clientCAs.AppendCertsFromPEM([]byte(c.link.Membership.CA))
	if err := kubelet.Serve(ctx, kubelet.Config{
		Address:  netip.AddrPortFrom(netip.IPv4Unspecified(), kubelet.Port), // which Go takes for both families
		NodeName: a.cfg.NodeName, Certificate: c.link.ServingCertificate,
		Cluster: kubelet.Cluster{
			ClientCAs:   func() *x509.CertPool { return clientCAs },
			ReviewToken: c.client.TokenReviews().Create, ReviewAccess: c.client.AccessReviews().Create,
		},
		Pods:       kubelet.Pods{All: a.cache.Pods.All, InCluster: a.cluster.pods.InCluster},
		Logs:       api.Logs{Read: a.runtime.ReadLog, Logger: a.cfg.Logger, AnswerAtOnce: true},
		Sessions:   api.Sessions{Runtime: a.runtime},
		Reporter:   a.reporter(ctx),
		Settings:   a.settingsInEffect,
		NodeLogDir: "/var/log",
		Record:     a.recordNode, Logger: a.cfg.Logger,
	}); err != nil {
		a.cfg.Logger.Error("cannot serve the cluster's logs, sessions and metrics", "reason", err)
	}
}

func (a *agent) reporter(ctx context.Context) *metrics.Reporter {
	r := a.newReporter(ctx)
	r.InCluster = a.cluster.pods.InCluster
	r.Version = func() string { return cmp.Or(a.cluster.node.Current(), a.node).Status.NodeInfo.KubeletVersion }
	r.CredentialExpiry = func() time.Time { return a.cluster.link.Describe().Expires }
	return r
}
