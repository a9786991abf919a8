package manifest

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhatPodmanWritesIsTakenWithANote(t *testing.T) {
	const header, refusedThere = "# Created with podman-5.2.2\n", "Kubernetes would refuse"
	long := strings.Repeat("word-", 15) + "pod"
	volumeNamed := func(name string) string {
		return web + fmt.Sprintf("    volumeMounts: [{name: %q, mountPath: /a}]\n  volumes: [{name: %[1]q, hostPath: {path: /a}}]", name)
	}
	metadata := func(text string) string { return edit("spec:", "  "+text+"\nspec:") }
	deployment := func(selected string) string {
		return flowObject("apps/v1", "Deployment", "d", "spec: {selector: {matchLabels: {app: "+selected+"}}, template: {metadata: {labels: {app: "+long+"}}, spec: {containers: [{name: a, image: a}]}}}")
	}
	twoProtocols := flowObject("v1", "Service", "s", `spec: {selector: {app: a}, ports: [{name: "53", port: 53}, {name: "53", port: 53, protocol: UDP}]}`)
	for _, c := range []struct{ text, note, failure string }{
		{text: volumeNamed("srv_data.d-host-0"), note: refusedThere},
		{text: volumeNamed("home-Zoë-My Files-.config-host-1"), note: refusedThere},
		{text: volumeNamed("-cache-host-0"), note: refusedThere},
		{text: volumeNamed(long), note: refusedThere},
		{text: volumeNamed(".."), failure: "is not valid"},
		{text: volumeNamed("../a"), failure: "is not valid"},
		{text: volumeNamed("a.draft"), failure: "is not valid"},
		{text: volumeNamed("a\u009b"), failure: "is not valid"},
		{text: volumeNamed(strings.Repeat("a", 241)), failure: "at most 240 bytes"},
		{text: web + "  volumes: [{name: a, hostPath: {path: /a}}, {name: a, hostPath: {path: /a}}]", note: "repeats spec.volumes[0]"},
		{text: web + "  volumes: [{name: a, hostPath: {path: /a}}, {name: a, hostPath: {path: /b}}]", failure: "already used"},
		{text: metadata("labels: {app: " + long + "}"), note: refusedThere},
		{text: metadata("labels: {example.com/" + long + ": a}"), note: refusedThere},
		{text: metadata("labels: {dir: /home/a}"), failure: "is not valid"},
		{text: header + metadata("labels: {dir: /home/a}"), note: refusedThere},
		{text: metadata("annotations: {example.com/owner/web: a, 'bind-mount-options:/srv/a': Z, io.podman.annotations.init/" + long + ": b}"), note: refusedThere},
		{text: metadata("annotations: {'a b': c}"), failure: "is not valid"},
		{text: deployment(long), note: refusedThere},
		{text: deployment(long + "s"), failure: "does not match"},
		{text: flowObject("v1", "Service", "s", "spec: {selector: {app: "+long+"}, ports: [{port: 80}]}"), note: refusedThere},
		{text: header + twoProtocols, note: refusedThere},
		{text: twoProtocols, failure: "already used"},
		{text: header + web + "  - {name: Web.1, image: a}", note: refusedThere},
		{text: header + web + "  - {name: a/b, image: a}", failure: "is not valid"},
		{text: header + web + "  hostname: db.example.com", note: refusedThere},
		{text: header + web + "  hostname: db.example.com\n  subdomain: a", failure: "is not valid"},
		{text: web + "    securityContext: {privileged: true, procMount: Unmasked}", note: "nothing in a privileged container is masked"},
	} {
		got := Parse("a.yaml", []byte(c.text))
		if errs := joined(got.Errors); !strings.Contains(errs, c.failure) || c.failure == "" && errs != "" || !strings.Contains(joined(got.Notes), c.note) {
			t.Errorf("%s\ngot errors %q and notes %q, want %q and %q", c.text, errs, joined(got.Notes), c.failure, c.note)
		}
	}
}
