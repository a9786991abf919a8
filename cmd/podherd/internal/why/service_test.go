package why_test

import (
	"cmp"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/cmd/podherd/internal/why"
	"podherd/internal/apitypes"
	"podherd/internal/servicespec"
)

func TestService(t *testing.T) {
	const (
		toWeb = "selector: {app: web}, ports: [{port: 80, targetPort: 8081, protocol: TCP}]"
		ready = `{type: Ready, status: "True"}`
	)
	for name, c := range map[string]struct {
		spec, condition, listeners string
		well                       bool
		says                       []string
	}{
		"well":           {spec: toWeb, listeners: "{at: '[::]:8081', protocol: TCP}", well: true, says: []string{"service/web (web.yaml:3) leads to 1 pod. Nothing is wrong."}},
		"at its address": {spec: toWeb, listeners: "{at: '10.86.0.2:8081', protocol: TCP}", well: true, says: []string{"Nothing is wrong."}},
		"another port":   {spec: toWeb, listeners: "{at: '0.0.0.0:8080', protocol: TCP}", says: []string{"port 8081/TCP of pod/a, where nothing listens", "listens on 0.0.0.0:8080/TCP", "web.yaml:9: spec.ports[0].targetPort"}},
		"no port":        {spec: toWeb, says: []string{"listens on no port"}},
		"loopback":       {spec: toWeb, listeners: "{at: '[::1]:8081', protocol: TCP}", says: []string{"listens only on [::1]:8081", "listen on 0.0.0.0"}},
		"protocol":       {spec: toWeb, listeners: "{at: '0.0.0.0:8081', protocol: UDP}", says: []string{"spec.ports[0].protocol The program listens on that port with UDP."}},
		"headless":       {spec: "clusterIP: None, " + toWeb, well: true, says: []string{"Warning: Its port 80"}},
		"port name":      {spec: "selector: {app: web}, ports: [{port: 80, targetPort: www, protocol: TCP}]", says: []string{`named "www"`, "declares http 8080/TCP"}},
		"selector":       {spec: "selector: {app: wbe}", says: []string{"app=wbe matches no pod", "pod/a has app=web", "web.yaml:3: spec.selector"}},
		"scaled to none": {spec: "selector: {tier: idle}", well: true, says: []string{"matches deployment/idle, which has no pod"}},
		"not ready":      {spec: toWeb, condition: `{type: Ready, status: "False"}`, says: []string{"It selects 1 pod, but only a ready pod"}},
		"only a name":    {spec: "type: ExternalName, externalName: example.com", well: true, says: []string{"is another name for example.com. Nothing is wrong."}},
	} {
		t.Run(name, func(t *testing.T) {
			state := why.ServiceState{
				Service: parse[*v1.Service](t, "{metadata: {name: web}, spec: {"+c.spec+"}}"),
				Source:  apitypes.Source{Place: "web.yaml:3", Lines: map[string]int{"spec.ports[0]": 9}},
				Pods: parse[[]*v1.Pod](t, `[{metadata: {name: a, labels: {app: web}}, spec: {containers: [{ports: [{name: http, containerPort: 8080, protocol: TCP}]}]},
  status: {phase: Running, podIP: 10.86.0.2, conditions: [`+cmp.Or(c.condition, ready)+`]}}]`),
				Templates: []servicespec.Candidate{{Name: "deployment/idle", Labels: map[string]string{"tier": "idle"}}},
				Listeners: map[string][]apitypes.Listener{"a": parse[[]apitypes.Listener](t, "["+c.listeners+"]")},
			}
			report := why.Service(state, nil, now)
			want(t, report, c.well, c.says...)
			// A pod that is not ready is the node's problem once, and not again for its Service.
			if node := why.Node(why.NodeState{Services: []why.Diagnosed{{Report: report}}}, now); node.Well != (c.well || c.condition != "") {
				t.Errorf("the node's report is %+v", node)
			}
		})
	}
}
