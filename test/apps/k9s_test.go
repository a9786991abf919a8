//go:build root && apps

package apps

import (
	"regexp"
	"strings"
	"testing"

	"podherd/test/internal/node"
)

// k9sScreen is the real k9s on a terminal of tmux.
type k9sScreen struct{ *node.Node }

const k9sHome = "/tmp/k9s"

var (
	k9sTrouble = regexp.MustCompile(`😡|😗|<error>|Pane is dead`)                        // the faces mark an error and a warning
	k9sRemark  = regexp.MustCompile(`.*(CPU level|Memory level|No resources found).*`) // about a busy machine, or an empty list
)

func (k k9sScreen) tmux(args ...string) string {
	k.Helper()
	return k.Exec("tmux", append([]string{"-u", "-f", "/dev/null", "-S", k9sHome + "/tmux"}, args...)...)
}

func (k k9sScreen) screen() string { return k.tmux("capture-pane", "-p") }

// see waits for a screen that matches every pattern.
func (k k9sScreen) see(patterns ...string) {
	k.Helper()
	k.Wait(strings.Join(patterns, " and "), func() bool {
		screen := k.screen()
		if k9sTrouble.MatchString(k9sRemark.ReplaceAllString(screen, "")) {
			k.Fatalf("k9s shows an error:\n%s", screen)
		}
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(screen) {
				return false
			}
		}
		return true
	})
}

// press takes tmux's names of keys.
func (k k9sScreen) press(keys ...string) { k.tmux(append([]string{"send-keys"}, keys...)...) }

func (k k9sScreen) open(list string) {
	k.press(":")
	k.see("🐶>")
	k.press(list, "Enter")
}

func TestK9s(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.WriteFile("/tmp/web.yaml", remoteApp("one", "true"))
		n.CLI("apply", "-f", "/tmp/web.yaml", "-f", examples+"/migrate/wiki.yaml", "--wait")
		n.WriteFile(k9sHome+"/config.yaml", "k9s:\n  skipLatestRevCheck: true\n") // or it asks GitHub
		n.Exec("ln", "-s", node.KubectlProgram, k9sHome+"/kubectl")               // for its shell
		k := k9sScreen{n}
		k.tmux("new-session", "-d", "-x", "200", "-y", "60", "env", "HOME="+k9sHome, "K9S_CONFIG_DIR="+k9sHome, "KUBECONFIG="+n.Kubeconfig(),
			"PATH="+k9sHome+":/usr/bin:/bin", "TERM=xterm-256color", "LANG=C.UTF-8", programs+"/k9s", "--splashless", "--logLevel", "debug", "--logFile", k9sHome+"/log", ";", "set", "remain-on-exit", "on")
		defer func() {
			if n.Failed() {
				n.Logf("the screen:\n%s\nk9s's log:\n%s", k.screen(), node.RunWith("", "cat", k9sHome+"/log"))
			}
			k.tmux("kill-server")
		}()

		k.see(`web-\S+ .*1/1 +Running`)
		// k9s learns its commands from discovery, and mentions a group that failed only at the debug level.
		if strings.Contains(n.ReadFile(k9sHome+"/log"), "Failed to load preferred resources") {
			n.Fatal("k9s could not discover every API group")
		}
		k.press("l")
		k.see("serving one")
		k.press("Escape")
		k.see("Running")
		k.press("d")
		k.see("Describe", `Controlled By: +ReplicaSet/web-`)
		k.press("Escape")
		k.see(`1/1 +Running`)
		k.press("y")
		k.see("kind: Pod")
		k.press("Escape")
		k.see(`1/1 +Running`)
		k.press("s")
		k.see("K9s-Shell", "(?m) #$")
		k.press("echo $((6*7))", "Enter")
		k.see(`(?m)^42$`)
		k.press("exit", "Enter")
		k.see(`1/1 +Running`)

		for _, list := range [][2]string{
			{"deployments", `wiki +1/1`}, {"replicasets", `wiki-\S+ +1`}, {"services", `wiki +LoadBalancer`}, {"endpointslices", `wiki\S* +IPv4`},
			{"cronjobs", `backup +0 0 1 1`}, {"persistentvolumeclaims", `wiki-pages +Bound`}, {"nodes", node.Hostname + ` +Ready`},
			{"namespaces", `default\S* +Active`}, {"events", `Normal`},
		} {
			k.open(list[0])
			title := `(?i)─ ` + list[0] + `\(`
			k.see(title, list[1])
			if list[0] == "namespaces" {
				k.press("Down") // from "all"
			}
			k.press("d")
			k.see(`Describe\(`, `Name: `)
			k.press("Escape")
			k.see(title)
		}
		for _, list := range strings.Fields("statefulsets daemonsets jobs configmaps secrets ingresses persistentvolumes serviceaccounts roles customresourcedefinitions") {
			k.open(list)
			k.see(`(?i)─ ` + list + `\(`)
		}
		notes := n.Kubectl("get", "events.events.k8s.io", "--field-selector", "regarding.name=wiki,reason=ScalingReplicaSet", "-o", "jsonpath={.items[*].note}")
		if !strings.HasPrefix(notes, "Scaled up replica set wiki-") {
			n.Errorf("the Deployment's events under events.k8s.io: %q", notes)
		}
		if strings.Contains(n.ReadFile(k9sHome+"/log"), "ERR") {
			n.Error("k9s logged an error")
		}
	})
}
