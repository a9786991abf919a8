//go:build root

package e2e

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestHungNftHoldsUpNoOtherChange(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const hang, hung = "/run/nft-hang", "/run/nft-hung"
		nft, err := exec.LookPath("nft")
		n.Must(err)
		n.Exec("cp", nft, "/run/real-nft")
		n.Must(os.WriteFile("/run/nft", []byte("#!/bin/sh\nwhile [ -e "+hang+" ]; do : >"+hung+"; sleep 0.1; done\nexec /run/real-nft \"$@\"\n"), 0o755))
		n.Must(syscall.Mount("/run/nft", nft, "", syscall.MS_BIND, ""))
		defer func() { n.Must(syscall.Unmount(nft, syscall.MNT_DETACH)) }()
		old := start(n, pod("old", app("web", exitsOnTerm)))

		n.WriteFile(hang, "")
		putFile(n, "first", "{apiVersion: v1, kind: Service, metadata: {name: first}, spec: {ports: [{port: 80}]}}")
		n.Wait("nft to hang", func() bool { _, err := os.Stat(hung); return err == nil })
		putFile(n, "second", "{apiVersion: v1, kind: Service, metadata: {name: second}, spec: {clusterIP: 10.96.0.7, ports: [{port: 80}]}}")
		old.Remove()
		old.WaitGone()
		n.Apply(pod("new", app("web", `say "$SECOND_SERVICE_HOST"; `+exitsOnTerm))).WaitMark("web 10.96.0.7")
		if services, _ := node.Get[v1.ServiceList]("/api/v1/services"); len(services.Items) > 0 {
			n.Error("the pods waited until nft had timed out")
		}

		n.Must(os.Remove(hang))
		waitObject(n, "/api/v1/namespaces/default/services/second", "served", func(s *v1.Service) bool { return len(s.Status.Conditions) == 0 })
	})
}

func TestWhyTakesOneThreadOnADeadManifestFolder(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const asked = 6
		start(n, pod("web", app("web", exitsOnTerm)))
		tasks := "/proc/" + strconv.Itoa(n.OnlyProcess("podherd agent").PID) + "/task/"
		dead := n.MountDead(node.ManifestDir)
		defer dead.Release()
		for range asked {
			wantMatch(n, n.CLI("why", "web"), "web")
		}
		threads, err := os.ReadDir(tasks)
		n.Must(err)
		stuck := 0
		for _, thread := range threads {
			if waitsIn, _ := os.ReadFile(tasks + thread.Name() + "/wchan"); string(waitsIn) == "request_wait_answer" {
				stuck++
			}
		}
		if stuck < 1 || stuck > 2 { // the other is the watcher's
			n.Errorf("%d threads wait for the mount after %d calls", stuck, asked)
		}
	})
}
