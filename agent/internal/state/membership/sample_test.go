package membership

import (
	"testing"
)

// testdata/format1 is the state folder of a Node that has joined with a kubeconfig.
// Every later release must open it, so never edit it: add a sample for a new format.
var sample = Membership{
	Format: 1, Server: "https://192.0.2.1:6443", CA: "the cluster's CA\n", NodeName: "edge", Kubeconfig: "/etc/podherd/node.conf",
	KubeletConfig: "clusterDNS: [10.96.0.10]\nmaxPods: 50\n",
}

func TestSampleIsStillAMember(t *testing.T) {
	m, err := In("testdata/format1").Load()
	if err != nil || m == nil || *m != sample {
		t.Fatalf("got %+v and %v", m, err)
	}
	if s, err := m.Settings(); err != nil || s.MaxPods != 50 || len(s.ClusterDNS) != 1 {
		t.Errorf("its settings are %+v, %v", s, err)
	}
}
