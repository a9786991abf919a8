//go:build root

package e2e

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

type diagnosis struct {
	Well     bool
	Findings []struct {
		Reason  string
		Changes []struct {
			File, Field string
			Line        int
		}
	}
	Parts []diagnosis
}

func (d diagnosis) has(reason string) bool {
	for _, finding := range d.Findings {
		if finding.Reason == reason {
			return true
		}
	}
	return reason == "" && d.Well && len(d.Findings) == 0 || reason != "" && slices.ContainsFunc(d.Parts, func(part diagnosis) bool { return part.has(reason) })
}

// wantWhy waits for a finding, or with "" for none, and then for the text to match.
// Line breaks and indentation count as one space.
func wantWhy(n *node.Node, subject, reason string, patterns ...string) (d diagnosis, text string) {
	n.Helper()
	defer func() { n.Logf("$ podherd why %s\n%s", subject, text) }()
	n.Wait(fmt.Sprintf("why %s to find %q and say %q", subject, reason, patterns), func() bool {
		text, _ = n.Try(node.Podherd, "why", subject)
		flat := strings.Join(strings.Fields(text), " ")
		if slices.ContainsFunc(patterns, func(pattern string) bool { return !regexp.MustCompile(pattern).MatchString(flat) }) {
			return false
		}
		d = diagnosis{}
		document, err := n.Try(node.Podherd, "why", subject, "-o", "json")
		return err == nil && json.Unmarshal([]byte(document), &d) == nil && d.has(reason)
	})
	return d, text
}

// wantLine wants the first change to point at a line of a manifest that has the text.
func wantLine(n *node.Node, d diagnosis, text string) {
	n.Helper()
	change := d.Findings[0].Changes[0]
	lines := strings.Split(n.ReadFile(node.ManifestDir+"/"+change.File), "\n")
	if change.Line < 1 || !strings.Contains(lines[change.Line-1], text) {
		n.Fatalf("%+v does not point at %q", change, text)
	}
}

func TestWhy(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		failing := execProbe("echo no database; exit 1", 1)
		patient := execProbe("echo no database; exit 1", 600)
		for _, tc := range []struct {
			pod          *v1.Pod
			reason, line string
			says         []string
		}{
			{pod("large", app("web", exitsOnTerm, containerFields("resources: {requests: {memory: 900Ti}}"))),
				"DoesNotFit", "memory: 900Ti", []string{`is Pending`, `Insufficient memory`}},
			{pod("unpulled", app("web", exitsOnTerm, fromImage("127.0.0.1:1/shop:1"))),
				"ImagePullFailed", "image: 127", []string{`a registry that this node cannot reach`}},
			{pod("unconfigured", specFields("volumes: [{name: conf, configMap: {name: settings}}]"), app("web", exitsOnTerm, mounts("conf"))),
				"MissingConfigMap", "name: settings", []string{`needs ConfigMap "settings"`}},
			{pod("keyless", app("web", exitsOnTerm, containerFields("envFrom: [{secretRef: {name: login}}]"))),
				"MissingSecret", "name: login", []string{`needs Secret "login"`}},
			{pod("unmounted", hostPath("data", "/srv/none", v1.HostPathDirectory), app("web", exitsOnTerm, mounts("data"))),
				"FailedMount", "hostPath:", []string{`Create /srv/none on the node`}},
			{pod("migrating", initStep("migrate", "echo waiting for db:5432; "+exitsOnTerm), initStep("seed", exitsAtOnce), app("web", exitsOnTerm)),
				"InitRunning", "- ", []string{`Init:0/2`, `"migrate" has been running for \d`, `holds back seed, web`, `\| waiting for db:5432`}},
			{pod("proxied", sidecar("proxy", exitsOnTerm, startup(patient)), app("web", exitsOnTerm)),
				"SidecarNotStarted", "startupProbe:", []string{`Sidecar "proxy" .* holds back web`, `probe failed: no database`}},
			{pod("crashing", app("web", `printf 'bad \033[2Jconfig\n'; exit 3`)),
				"Crashed", "- ", []string{`by itself with code 3`, `\| bad \\x1b\[2Jconfig`, `next try is in`}},
			{pod("hungry", app("web", "x=x; while :; do x=$x$x; done", containerFields("resources: {limits: {memory: 32Mi}}")), grace(1)),
				"OutOfMemory", "memory: 32Mi", []string{`The limit is 32Mi`}},
			{pod("misspelt", app("web", "", command("ngnix"))),
				"MissingBinary", "command:", []string{`"ngnix", is not in its image`}},
			{pod("hanging", app("web", exitsOnTerm, liveness(execProbe("mkdir /tmp/once || exit 1", 1)))),
				"LivenessKill", "livenessProbe:", []string{`had been passing`, `exited with code 0, .* stopped for its liveness probe`}},
			{pod("slow", app("web", exitsOnTerm, liveness(failing))),
				"LivenessBeforeUp", "- ", []string{`never passed`, `add a startupProbe`}},
			{pod("unready", app("web", exitsOnTerm, readiness(probe(v1.ProbeHandler{HTTPGet: httpGet(8080, "/ready")}, 1)))),
				"NotReady", "readinessProbe:", []string{`gets /ready on port 8080`, `Nothing listens`}},
		} {
			n.Case(tc.pod.Name, func(n *node.Node) {
				p := n.Apply(tc.pod)
				defer p.Remove()
				var d diagnosis
				n.Wait("it to count as a problem", func() bool { // it does not while a restarted container runs
					d, _ = wantWhy(n, tc.pod.Name, tc.reason, tc.says...)
					return !d.Well
				})
				wantLine(n, d, tc.line)
			})
		}

		n.Case("a PID 1 with no handler, and one with", func(n *node.Node) {
			p := start(n, pod("deaf", grace(3), app("web", "say start; while :; do sleep 1; done"), app("busy", ignoresTerm)))
			p.WaitMark("busy start")
			wantWhy(n, "deaf", "", `is running and ready\. Nothing is wrong\.$`)
			p.Remove()
			p.WaitGone()
			wantWhy(n, "deaf", "SignalIgnored", `its shutdown took \d+s`, `"web" used up the grace period .* PID 1, "sh", had no handler for SIGTERM`, `"busy" used up .* does take SIGTERM`)
		})

		n.Case("a hook that holds up the stop", func(n *node.Node) {
			p := start(n, pod("leaving", app("web", exitsOnTerm, preStop(execHook("await go")))))
			p.Remove()
			wantWhy(n, "leaving", "PreStopRunning", `has been stopping for .* no longer in the manifests`, `grace period ends in`)
			p.Set("go")
			p.WaitGone()
			wantMatch(n, n.CLI("why", "leaving"), `has gone because it is no longer in the manifests`)
		})

		n.Case("secrets", func(n *node.Node) {
			const file = node.ManifestDir + "/db-login.yaml"
			n.WriteFile(file, "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {PASSWORD: hunter2}}")
			p := n.Apply(pod("leaky", policy(v1.RestartPolicyNever), app("web", "echo login $PASSWORD refused | tee /dev/termination-log; exit 1", containerFields("envFrom: [{secretRef: {name: db}}]"))))
			_, text := wantWhy(n, "leaky", "Crashed", `\| login \[secret\] refused`)
			p.Remove()
			p.WaitGone()
			n.Must(os.Remove(file))
			_, later := wantWhy(n, "leaky", "Crashed", `not shown`)
			wantEqual(n, "the secret shows", strings.Contains(text+later+n.CLI("timeline", "leaky", "-o", "json"), "hunter2"), false)
		})

		n.Case("files", func(n *node.Node) {
			const typo = "apiVersion: v1\nkind: Pod\nmetadata: {name: typo}\nspec:\n  containers:\n  - name: web\n    imgae: nginx\n"
			n.WriteFile(node.ManifestDir+"/typo.yaml", typo)
			n.WriteFile(node.ManifestDir+"/old.yaml.bak", typo)
			n.WriteFile("/tmp/elsewhere.yaml", typo)
			for _, name := range []string{"typo.yaml", node.ManifestDir + "/typo.yaml", "typo"} {
				d, _ := wantWhy(n, name, "FileRefused", `is not running`)
				wantLine(n, d, "imgae")
			}
			wantWhy(n, "old.yaml.bak", "FileIgnored")
			wantWhy(n, "/tmp/elsewhere.yaml", "FileElsewhere", `Copy it into `+node.ManifestDir)
			wantRefusal(n, `pods "nobody" not found`, "why", "nobody")
			p := start(n, pod("edited", app("web", exitsOnTerm)))
			wantWhy(n, "edited.yaml", "", `is in force`, `pod/edited .* is running and ready`)
			n.WriteFile(p.File(), "kind: [")
			wantWhy(n, "edited", "FileStale", `last good version`)
		})
	})
}

func TestWhyOfTheNode(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Agent.Flags = []string{"--pod-subnet", "10.86.0.0/30"}
		n.Start()
		dead := n.MountDead("/var/lib/share/dead")
		stuck := start(n, pod("stuck", grace(1), hostPath("share", "/var/lib/share", v1.HostPathDirectory),
			app("web", "say start; exec md5sum /share/dead/file", mounts("share"))))
		n.Wait("the process to get stuck", dead.Stuck)
		stuck.Remove()
		second := n.Apply(pod("second", app("web", exitsOnTerm)))
		wantWhy(n, "second", "NoAddressLeft", `--pod-subnet`)
		second.Remove()
		wantWhy(n, "stuck", "SurvivesSIGKILL", `stuck in the kernel`, `process "md5sum" \(pid`)
		dead.Release()
		stuck.WaitGone()

		n.Stop(n.Agent)
		n.Agent.Flags = []string{"--cni-conf-dir", "/tmp/no-networks"}
		n.StartAgent()
		n.Apply(pod("offline", app("web", exitsOnTerm)))
		wantWhy(n, "offline", "NetworkFailed", `no CNI configuration in /tmp/no-networks`)
	})
}

func TestTimeline(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		p := start(n, pod("shop",
			initStep("migrate", "say start; sleep 0.5"),
			sidecar("logs", stopsAfter("sleep 0.3")),
			sidecar("proxy", stopsAfter("sleep 0.5"), startup(execProbe("true", 1))),
			app("web", stopsAfter("sleep 1"), postStart(execHook("sleep 0.3")), preStop(sleepHook(1)), readiness(execProbe("true", 1))),
		))
		p.WaitReady()
		p.Remove()
		p.WaitGone()
		text, picture := n.CLI("timeline", "shop"), n.CLI("timeline", "pod/shop", "-o", "svg")
		n.Logf("$ podherd timeline shop\n%s\n%s", text, picture)
		wantMatch(n, text, `\Apod/shop \(gone\)`, `^  web +app +\.*>.*T[~!]*o$`, `^\d\d:\d\d:\d\d\.\d{3} +stop\+[1-9]\d*\.\d{3}s +web +SIGTERM sent to web$`)
		n.Must(xml.Unmarshal([]byte(picture), new(struct{})))

		n.CrashAgent()
		var steps struct {
			Items []struct {
				Container, Kind, Name, Cause string
				ExitCode                     *int
			}
		}
		n.Must(json.Unmarshal([]byte(n.CLI("timeline", "shop", "-o", "json")), &steps))
		var got []string
		for _, s := range steps.Items {
			if s.ExitCode != nil {
				s.Name = strconv.Itoa(*s.ExitCode)
			}
			// A readiness probe may run into the exit.
			if s.Container != "" && !slices.Contains([]string{"Pull", "Pulled", "ProbeFailed", "NotReady"}, s.Kind) {
				got = append(got, strings.Join(strings.Fields(s.Container+" "+s.Kind+" "+s.Name+" "+s.Cause), " "))
			}
		}
		wantEqual(n, "the steps", got, []string{
			"migrate Started", "migrate Exited 0 itself", "logs Started", "proxy Started", "proxy ProbePassed startup", "proxy Ready",
			"web Started", "web Hook postStart", "web HookEnded postStart", "web ProbePassed readiness", "web Ready",
			"web Hook preStop", "web HookEnded preStop", "web Signal SIGTERM", "web Exited 0 pod",
			"proxy Signal SIGTERM", "proxy Exited 0 pod", "logs Signal SIGTERM", "logs Exited 0 pod",
		})

		start(n, pod("shop", app("api", exitsOnTerm)))
		n.CrashAgent()
		wantMatch(n, n.CLI("timeline", "shop"), `(?s)api +started.*the agent has restarted`)
		wantMatch(n, n.CLI("timeline", "shop", "--previous"), `SIGTERM sent to logs`)
		wantRefusal(n, `pods "nobody" not found`, "timeline", "nobody")
	})
}
