//go:build root

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestFullLogDisk(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		b := startBystander(n, "bystander")
		talker := start(n, pod("talker", app("web", flood)))

		free := n.FillDisk("/var/log")
		talker.Set("flood")
		talker.WaitMark("web flooded")
		b.wantUndisturbed()
		free()
		talker.Set("more")

		var output string
		n.Wait("output to be kept again", func() bool {
			output = n.CLI("logs", "talker")
			return strings.Contains(output, "more\n")
		})
		wantMatch(n, output, `dropped \d+|\d+ .*dropped`)
		talker.WantCount("web start", 1)
	})
}

func TestFullStateDisk(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		b := startBystander(n, "bystander")
		crasher := start(n, pod("crasher", app("web", firstRun("await crash; say exit; exit 1"))))
		leaver := start(n, pod("leaver", app("web", exitsOnTerm)))

		free := n.FillDisk("/var/lib")
		newcomer := n.Apply(pod("newcomer", initStep("setup", exitsAtOnce), app("web", exitsOnTerm)))
		crasher.Set("crash")
		crasher.WaitMark("web exit")
		leaver.Remove()
		leaver.WaitMark("web exit")
		b.wantUndisturbed()
		n.CrashAgent()
		b.wantUndisturbed()
		free()

		waitUp(newcomer)
		newcomer.WantCount("setup start", 1)
		crasher.WaitMarks("web start", 2)
		leaver.WaitGone()
		b.wantUndisturbed()
	})
}

func TestPowerCut(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		service := start(n, pod("service", emptyDir("data"),
			initStep("setup", "[ -e /data/file ] && say found data; touch /data/file; "+exitsAtOnce, mounts("data")),
			sidecar("proxy", exitsOnTerm),
			app("web", exitsOnTerm),
		))
		before := service.State()
		done := finish(n, pod("done", app("job", "echo result; "+exitsAtOnce)))
		interrupted := start(n, pod("interrupted", policy(v1.RestartPolicyNever), app("job", exitsOnTerm)))
		removed := start(n, pod("removed", app("web", exitsOnTerm)))
		claimant := func(name string) *node.Pod {
			putObject(n, "PersistentVolumeClaim", name, "spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}}")
			return n.Apply(pod(name, specFields(`securityContext: {runAsUser: 1000}, volumes: [{name: data, persistentVolumeClaim: {claimName: `+name+`}}]`),
				app("web", "echo x >>/data/f; say $(cat /data/f); "+exitsOnTerm, mounts("data"))))
		}
		kept, lost := claimant("kept"), claimant("lost")
		kept.WaitMark("web x")
		lost.WaitMark("web x")

		n.PowerCut()
		removed.Remove()
		n.Must(os.RemoveAll(node.StateDir + "/volumes/default/lost"))
		n.Start()

		service.WantOrder("setup start", "web start", "setup found data", "setup start", "web start")
		after := service.WaitRestarted("web", 1)
		wantEqual(n, "UID", after.UID, before.UID)
		wantExit(n, after.Container("web").LastTerminationState, 255, "Unknown")
		service.WaitMarks("proxy start", 2)

		wantExit(n, interrupted.WaitPhase(v1.PodFailed).Container("job").State, 255, "Unknown")
		interrupted.WantCount("job start", 1)
		wantEqual(n, "phase", done.State().Status.Phase, v1.PodSucceeded)
		done.WantCount("job start", 1)
		wantLogs(n, "result\n", "done")
		removed.WaitGone()
		removed.WantCount("web start", 1)
		kept.WaitMark("web x x")
		lost.WaitEvent("FailedMount", `the data of claim "lost" is missing`)
		lost.WantCount("web x", 1)
	})
}

// stateFiles returns a pod's synced state file and its live copy.
func stateFiles(s node.State) []string {
	name := "/pods/" + string(s.UID) + ".json"
	return []string{node.StateDir + name, node.RunDir + name}
}

func TestDamagedStateFile(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		b := startBystander(n, "bystander")
		victim := start(n, pod("victim", app("lone", exitsOnTerm)))
		files := stateFiles(victim.State())

		n.Kill(n.Agent)
		for _, file := range files {
			n.Must(os.Truncate(file, 40))
		}
		n.StartAgent()

		b.wantUndisturbed()
		victim.WaitMarks("lone start", 2)
		victim.WaitReady()
		n.Wait("the old container to go", func() bool { return len(n.Processes("NAME=lone")) == 1 })
		wantMatch(n, n.Agent.Log(), filepath.Base(files[0]))
	})
}

func TestStateFromANewerRelease(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		b := startBystander(n, "bystander")
		n.Stop(n.Agent)
		checksums := func() string {
			return n.Exec("find", node.StateDir, node.RunDir+"/pods", "-type", "f", "-exec", "md5sum", "{}", "+")
		}

		manifests := strings.Fields(n.Exec("find", node.StateDir+"/manifests", "-name", "*.json"))
		n.WriteFile(node.StateDir+"/pods/left.json.draft", "{") // an agent that starts clears it away
		for _, files := range [][]string{{node.StateDir + "/node.json"}, stateFiles(b.began), manifests} {
			originals := map[string]string{}
			for _, file := range files {
				originals[file] = n.ReadFile(file)
				n.WriteFile(file, regexp.MustCompile(`"format": *\d+`).ReplaceAllString(originals[file], `"format":999`))
			}
			before := checksums()
			wantRefusal(n, "999", "agent")
			wantEqual(n, "the state", checksums(), before)
			for file, text := range originals {
				n.WriteFile(file, text)
			}
		}

		n.StartAgent()
		b.wantUndisturbed()
	})
}

func wantRefusal(n *node.Node, pattern string, argv ...string) {
	n.Helper()
	_, err := n.Try(node.Podherd, argv...)
	if err == nil {
		n.Fatalf("podherd %v succeeded", argv)
	}
	_, stderr, _ := strings.Cut(err.Error(), "exit status")
	wantMatch(n, stderr, pattern)
}

func TestSecondAgent(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		b := startBystander(n, "bystander")
		wantRefusal(n, "another", "agent")
		wantRefusal(n, node.StateDir, "agent", "--run-dir", "/run/second")
		b.wantUndisturbed()
	})
}
