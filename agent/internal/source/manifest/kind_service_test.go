package manifest

import (
	"strings"
	"testing"
)

func TestServiceProblems(t *testing.T) {
	const port = "ports: [{port: 80}], "
	for spec, want := range map[string]string{
		port:              "",
		"clusterIP: None": "",
		port + "type: LoadBalancer, clusterIP: 172.20.0.9, clusterIPs: [172.20.0.9], ipFamilies: [IPv4], sessionAffinity: None": "",
		"":                                "spec.ports: is required",
		"ports: [{port: 80}, {port: 81}]": "spec.ports[0].name: is required",
		"ports: [{name: a, port: 80}, {name: b, port: 80}]":         `"80/TCP" is already used`,
		"ports: [{port: 80, targetPort: '8080'}]":                   "spec.ports[0].targetPort",
		"ports: [{port: 80, protocol: SCTP}]":                       "not supported",
		"ports: [{port: 80, nodePort: 30080}]":                      "needs type: NodePort",
		"type: NodePort, ports: [{port: 80, nodePort: 80}]":         "LoadBalancer opens any port",
		port + "type: Nodeport":                                     `did you mean "NodePort"?`,
		port + "type: NodePort, clusterIP: None":                    "cannot be None",
		port + "ipFamilies: [IPv6]":                                 "IPv4 only",
		port + "externalIPs: [127.0.0.1]":                           "spec.externalIPs[0]",
		port + "type: LoadBalancer, loadBalancerSourceRanges: [me]": "must be a range",
		"type: ExternalName":                                        "spec.externalName: is required",
	} {
		got := joined(Parse("web.yaml", []byte("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, "+spec+"}}")).Errors)
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}
