//go:build root

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

// Whether or not a container was made before its turn, it must find what the ones before it left.
// One pod at a time gets that, so the cases take turns.
func TestContainersMadeEarly(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		wrapRunc(n, `$runc "$@" || exit
case " $* " in *" create "*)
	until [ $1 = --bundle ]; do shift; done
	grep -q NAME=web $2/config.json && echo "$(cat $2/init.pid)" >>$dir/made
esac
exit 0
`)
		silentRegistry, err := net.Listen("tcp", "127.0.0.1:0")
		n.Must(err)
		defer silentRegistry.Close()
		linked, unserved := "docker.io/library/linked:1", silentRegistry.Addr().String()+"/unserved:1"
		n.AddImages(n.Busybox().With(linked, image.File{Path: "sbin/sh", Link: "/work/sh"}), n.Busybox().With(unserved))
		n.Start()
		made := func() []string {
			pids, _ := os.ReadFile(wrapperDir + "/made") // missing before the first
			return strings.Fields(string(pids))
		}
		remove := func(p *node.Pod) {
			p.Remove()
			p.WaitGone()
			n.Must(os.RemoveAll(wrapperDir + "/made"))
		}
		// hold returns when web has been made, and its init container still runs.
		pods := 0
		hold := func(web string, more ...part) *node.Pod {
			pods++
			p := n.Apply(pod(fmt.Sprint("pod-", pods), append([]part{
				initStep("setup", `trap exit TERM; echo "1.2.3.4 mine" >>/etc/hosts; say start; await go & wait; say $(grep -c mine /etc/hosts) line; say exit`),
				app("web", web+"; "+exitsOnTerm),
			}, more...)...))
			p.WaitMark("setup start")
			n.Wait("web to be made", func() bool { return len(made()) > 0 })
			return p
		}
		onWeb := func(options ...option) part {
			return func(s *v1.PodSpec) {
				for _, add := range options {
					add(&s.Containers[0])
				}
			}
		}

		// On a very slow machine one may wait too long.
		for reused := false; !reused; {
			p := hold("say $(grep -c mine /etc/hosts) line")
			p.Set("go")
			p.WantOrder("setup 1 line", "setup exit", "web 0 line")
			state := p.WaitUp()
			if began, before := state.Container("web").State.Running.StartedAt, state.Container("setup").State.Terminated.FinishedAt; began.Before(&before) {
				n.Errorf("web started at %v, before its init container ended at %v", began, before)
			}
			if reused = len(made()) == 1; pods > 10 {
				n.Fatal("no container that was made early is used")
			}
			remove(p)
		}

		const data = "/tmp/data"
		mount := func(path string) {
			n.Must(syscall.Mount("tmpfs", path, "tmpfs", 0, ""))
			n.WriteFile(data+"/sub/file", "new")
		}
		for _, c := range []struct {
			change func()
			want   string
		}{
			{func() { n.Must(os.RemoveAll(data)); n.WriteFile(data+"/sub/file", "new") }, "web sees new"},
			{func() { mount(data) }, "web sees new"},
			{func() { mount(data + "/sub") }, "web sees new"},
			{func() { pid, _ := strconv.Atoi(made()[0]); _ = syscall.Kill(pid, syscall.SIGKILL) }, "web sees old"}, // it may be gone
			{func() { n.CrashAgent(); n.Must(os.RemoveAll(data)); n.WriteFile(data+"/sub/file", "new") }, "web sees new"},
			{func() { n.Kill(n.Containerd); n.StartContainerd() }, "web sees old"},
		} {
			n.WriteFile(data+"/sub/file", "old")
			p := hold("say sees $(cat /data/sub/file)", hostPath("data", data, v1.HostPathDirectory), onWeb(mounts("data")))
			c.change()
			p.Set("go")
			p.WantOrder("setup exit", c.want, "web start")
			wantEqual(n, "restarts", p.WaitUp().Container("web").RestartCount, 0)
			remove(p)
			_, _ = syscall.Unmount(data+"/sub", 0), syscall.Unmount(data, 0) // at most one is mounted
		}

		putObject(n, "ConfigMap", "settings", "data: {WORD: old}")
		p := hold("say got $WORD", onWeb(containerFields(`envFrom: [{configMapRef: {name: settings}}]`)))
		putObject(n, "ConfigMap", "settings", "data: {WORD: new}")
		n.Wait("the new ConfigMap", func() bool {
			return strings.Contains(n.Kubectl("get", "configmap", "settings", "-o", "yaml"), "WORD: new")
		})
		p.Set("go")
		p.WaitMark("web got new")
		remove(p)

		// One that waits too long goes, and leaves no log.
		p = hold(":")
		n.Wait("the waiting container to go", func() bool { return len(strings.Fields(n.Ctr("containers", "list", "-q"))) == 1 })
		logs, err := filepath.Glob("/var/log/*/*" + p.Spec.Name + "_*/web")
		n.Must(err)
		wantEqual(n, "web's logs", len(logs), 0)
		remove(p)

		// Also if its agent has crashed. An agent that stops leaves none.
		for _, end := range []func(){n.CrashAgent, func() { n.Stop(n.Agent) }} {
			p = hold(":")
			end()
			n.Wait("the waiting container to go", func() bool { return len(strings.Fields(n.Ctr("containers", "list", "-q"))) == 1 })
			if !n.Agent.Running() {
				n.StartAgent()
			}
			p.Set("go")
			wantEqual(n, "restarts", p.WaitUp().Container("web").RestartCount, 0)
			remove(p)
		}

		// So does one whose pod is removed.
		p = hold(":")
		remove(p)
		p.WantCount("web start", 0)
		n.WantNoLeaks()

		// No shared shim is named after a container whose turn may not come.
		n.Agent.Flags = []string{"--unshared-pods", "0"}
		n.CrashAgent()
		p = n.Apply(pod("unserved", app("web", exitsOnTerm, containerFields(`image: "`+unserved+`", imagePullPolicy: Always`))))
		p.WaitEvent("Pulling", "unserved")
		p.Remove()
		p.WaitGone()
		wantEqual(n, "containers that were made", len(made()), 0)

		// The OCI runtime would look into the volume, or write to it, before the init container has.
		const script = `printf '#!/bin/sh\nmark from the volume\n' >/work/sh; chmod +x /work/sh`
		for name, c := range map[string]struct{ setup, fields, want string }{
			"path":   {script, `env: [{name: PATH, value: "/work:/bin"}]`, "from the volume"},
			"link":   {script, `image: ` + linked + `, env: [{name: PATH, value: "/sbin:/bin"}]`, "from the volume"},
			"folder": {`mkdir /work/dir && echo here >/work/dir/file`, `workingDir: /work/dir`, "web sees here"},
			"nested": {`[ -z "$(ls /work)" ] && echo here >/work/file`, `terminationMessagePath: /work/message`, "web sees here"},
		} {
			p := finish(n, pod(name, emptyDir("work"), initStep("setup", "sleep 0.5; "+c.setup, mounts("work")),
				app("web", "say sees $(cat file /work/file 2>/dev/null)", mounts("work"), containerFields(c.fields))))
			p.WantCount(c.want, 1)
		}
	})
}
