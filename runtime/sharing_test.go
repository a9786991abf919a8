package runtime

import "testing"

func TestWhichPodsMayShareAShim(t *testing.T) {
	const probe, limit = `readinessProbe: {exec: {command: ["true"]}}`, `resources: {limits: {cpu: 10m}}`
	for spec, want := range map[string]bool{
		`{priority: 1000000000}`:                                       true,
		`{priority: 2000000000}`:                                       false,
		`{priorityClassName: system-node-critical}`:                    false,
		`{hostPID: true}`:                                              false,
		`{shareProcessNamespace: true}`:                                false,
		`{containers: [{` + probe + `}, {` + limit + `}]}`:             true,
		`{containers: [{` + probe + `, ` + limit + `}]}`:               false,
		`{volumes: [{emptyDir: {}}, {hostPath: {path: /mnt/shared}}]}`: true,
		`{volumes: [{hostPath: {path: /mnt/share/}}]}`:                 false,
		`{volumes: [{hostPath: {path: /mnt/share/sub}}]}`:              false,
		`{volumes: [{hostPath: {path: /}}]}`:                           false,
		`{volumes: [{nfs: {server: a, path: /}}]}`:                     false,
		`{volumes: [{persistentVolumeClaim: {claimName: a}}]}`:         false,
	} {
		if got := mayShareShim(parsePod(t, "spec: "+spec), func() []string { return []string{"/mnt/share"} }); got != want {
			t.Errorf("got %v for %s", got, spec)
		}
	}
}
