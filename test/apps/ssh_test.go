//go:build root && apps

package apps

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

// remoteApp is a Deployment that prints its version, and whose readiness probe runs this command.
func remoteApp(version, probe string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: app
        image: %[1]s
        command: [sh, -c, "trap exit TERM; echo serving %[2]s; sleep 1000 & wait"]
        readinessProbe: {exec: {command: [%[3]q]}, periodSeconds: 1, timeoutSeconds: 30}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: backup}
spec:
  schedule: "0 0 1 1 *"
  suspend: true
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: %[1]q, command: ["true"]}]}}}}
`, node.BusyboxImage, version, probe)
}

const ctrlC = "\x03"

func TestFromALaptop(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		l := startWithSSH(n)
		n.WriteFile(node.ManifestDir+"/web.yaml", remoteApp("one", "true"))
		n.Wait("the app", func() bool { _, err := n.Try(node.Podherd, "rollout", "status", "deploy/web"); return err == nil })
		for _, story := range []func(laptop){everyCommand, onATerminal, otherWaysIn, clearErrors, lostConnection, deployFromTheLaptop} {
			story(l)
			l.waitNothingLeft()
		}

		n.Kill(n.Agent)
		l.want(1, "the agent is not running on box: nothing listens", "get", "pods")
		n.StartAgent()
	})
}

func everyCommand(l laptop) {
	l.Must(image.WriteArchive(laptopHome+"/mine.tar", l.Busybox().With("example.com/mine:1")))
	l.WriteFile(laptopHome+"/mine.yaml", remoteApp("mine", "true"))
	for _, c := range [][2]string{
		{"get pods", "Running"},
		{"get manifests", "web.yaml"},
		{"describe deploy web", "Replicas"},
		{"logs deploy/web", "serving one"},
		{"why deploy/web", "web"},
		{"why web.yaml", node.ManifestDir + "/web.yaml"},
		{"why mine.yaml", "box:" + node.ManifestDir},
		{"timeline deploy/web", "app"},
		{"top node", node.Hostname},
		{"debug deploy/web --image " + node.BusyboxImage + " -- hostname", "web-"},
		{"run cronjob/backup", "backup"},
		{"image import mine.tar", "example.com/mine:1"},
		{"image rm example.com/mine:1", "removed"},
		{"claims ls", "No claims"},
		{"kubeconfig", "ssh -N -L 7443:127.0.0.1:7443 box"},
		{"stop deploy/web", "web"},
		{"start deploy/web", "web"},
		{"drain", "All pods have stopped"},
		{"uncordon", "Pods may start"},
		{"rollout status deploy/web", "web"},
	} {
		l.wantInOneLogin(c[1], strings.Fields(c[0])...)
	}
	if got := l.run("typed", "exec", "-i", "deploy/web", "--", "sh", "-c", "cat; echo oops >&2; exit 7"); got != "typed|oops\n|7" {
		l.Errorf("exec gave %q", got)
	}
	// A busy machine may take longer than a completion waits.
	l.Wait("a completion", func() bool { return strings.HasPrefix(l.run("", "__complete", "logs", ""), "backup-") })
}

func onATerminal(l laptop) {
	l.start("exec", "-it", "deploy/web", "--", "sh").see("# ").press("echo $((6*7)); exit 3\n").see("42").wantEnd("exit status 3")
	l.start("logs", "-f", "deploy/web").see("serving one").press(ctrlC).wantEnd("signal: interrupt")

	watch := l.start("get", "pods", "-w").see("Running")
	l.Must(watch.cmd.Process.Kill())
	watch.wantEnd("signal: killed")

	l.start("--host", "ssh://typist@box", "describe", "deploy", "web").see("password:").press(password + "\n").see("Replicas").wantEnd("exit status 0")
	prompt := l.start("--host", "ssh://typist@jumped", "get", "pods").see("password:").press(ctrlC)
	prompt.wantEnd("signal: interrupt")
	if mode, err := unix.IoctlGetTermios(int(prompt.terminal.Fd()), unix.TCGETS); err != nil || mode.Lflag&unix.ECHO == 0 {
		l.Errorf("the terminal was left without echo: %v", err)
	}

	completion := l.start("__complete", "--host", "ssh://typist@box", "logs", "").see("ShellCompDirective")
	if completion.wantEnd("exit status 0"); strings.Contains(completion.shown(), "assword") {
		l.Error("a completion asked for a password")
	}
}

func otherWaysIn(l laptop) {
	l.wantInOneLogin("Running", "--host", "ssh://deploy@[::1]:2222", "get", "pods")
	l.want(0, "Running", "--host", "ssh://jumped", "get", "pods")
	const odd = "/run/it's a; `socket`"
	l.Must(os.Symlink(node.RunDir+"/podherd.sock", odd))
	l.wantInOneLogin("Running", "--socket", odd, "get", "pods")
	l.Must(os.Remove(odd))
	l.want(1, "there is no socket at "+odd, "--socket", odd, "get", "pods")

	// A shared connection is used if the user has one, and not made otherwise.
	l.wantInOneLogin("Running", "--host", "ssh://shared", "get", "pods")
	l.waitNothingLeft()
	ssh := func(args string) {
		argv := l.argv("sh", "-c", "ssh "+args+" >/dev/null 2>&1")
		l.Exec(argv[0], argv[1:]...)
	}
	ssh("shared true")
	before := l.logins()
	if l.want(0, "Running", "--host", "ssh://shared", "get", "pods"); l.logins() != before {
		l.Error("the shared connection was not used")
	}
	l.Wait("the shared connection to drop the forward", func() bool { return !strings.Contains(l.ReadFile("/proc/net/unix"), laptopHome+"/tmp/") })
	ssh("-O exit shared")
}

func clearErrors(l laptop) {
	for host, text := range map[string]string{
		"ssh://typist@box": "box refused the ssh login",
		"ssh://stranger":   "ssh does not know the host key of stranger",
		"ssh://box:1":      "ssh could not connect to box",
		"ssh://guest@box":  "--socket-group",
		"ssh://fenced@box": "sshd does not forward",
	} {
		l.want(1, text, "--host", host, "get", "pods")
	}
	if got := node.RunWith("", l.argv("env", "PATH=/nowhere", node.Podherd, "get", "pods")...); !strings.Contains(got, "needs the ssh program") {
		l.Errorf("without ssh: %q", got)
	}
}

func lostConnection(l laptop) {
	for args, begun := range map[string]string{"get pods -w": "Running", "logs -f deploy/web": "serving", "exec -it deploy/web -- sh": "# "} {
		command := l.start(strings.Fields(args)...).see(begun)
		l.KillProcess(l.OnlyProcess("sshd: deploy@notty").PID)
		command.see("the ssh connection was lost").wantEnd("exit status 1")
	}
}

func deployFromTheLaptop(l laptop) {
	const stored = node.ManifestDir + "/web.yaml"
	l.WriteFile(laptopHome+"/web.yaml", remoteApp("two", "true"))
	l.want(1, "serving two", "diff", "-f", "web.yaml")
	l.wantInOneLogin("successfully rolled out", "apply", "-f", "web.yaml", "--atomic")

	l.WriteFile(laptopHome+"/web.yaml", remoteApp("three", "false"))
	// Ctrl-C also reaches ssh and the jump host's ssh, which the undo still needs.
	l.start("--host", "ssh://jumped", "apply", "-f", "web.yaml", "--atomic").see("replicas updated").press(ctrlC).see("previous files are back").wantEnd("exit status 1")
	l.waitNothingLeft()
	cutOff := l.start("apply", "-f", "web.yaml", "--atomic").see("replicas updated")
	l.KillProcess(l.OnlyProcess("sshd: deploy@notty").PID)
	cutOff.see("back by itself").wantEnd("exit status 1")
	l.Wait("the agent's undo", func() bool { return l.ReadFile(stored) == remoteApp("two", "true") })

	l.wantInOneLogin("replace", "rollback", "web.yaml")
	l.want(0, "written by hand", "rollback", "web.yaml", "--list")
	l.wantInOneLogin("deployment/web: stopped", "delete", "-f", "web.yaml")

	got := l.run("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}", "apply", "-f", "-", "-n", "shop")
	if _, err := l.Try(node.Podherd, "get", "cm", "settings", "-n", "shop"); err != nil {
		l.Errorf("an apply from standard input gave %q, and then %v", got, err)
	}
}
