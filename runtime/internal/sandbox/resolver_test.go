package sandbox

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestPodResolver(t *testing.T) {
	const (
		own     = "search lan\nnameserver 192.0.2.1\n"
		cluster = "search shop.svc.cluster.local svc.cluster.local cluster.local lan\nnameserver 10.96.0.10\noptions ndots:5\n"
	)
	for spec, want := range map[string]string{
		`{}`:                   cluster,
		`{hostNetwork: true}`:  own,
		`{dnsPolicy: Default}`: own,
		`{hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet}`:  cluster,
		`{dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.9]}}`: "nameserver 192.0.2.9\n",
		`{dnsConfig: {options: [{name: ndots, value: "1"}]}}`:      strings.Replace(cluster, "ndots:5", "ndots:1", 1),
	} {
		var pod v1.Pod
		if err := yaml.UnmarshalStrict([]byte(`{metadata: {namespace: shop}, spec: `+spec+`}`), &pod); err != nil {
			t.Fatal(err)
		}
		if got, warning := PodResolver(&pod, parseResolver(own), []string{"10.96.0.10"}, "cluster.local"); got.String() != want || warning != "" {
			t.Errorf("%s: got\n%swith the warning %q; want\n%s", spec, got, warning, want)
		}
	}
}
