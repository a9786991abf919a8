//go:build root

package e2e

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

// withoutPreStop is a Deployment whose server has no preStop hook, and exits at once on SIGTERM.
const withoutPreStop = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %[2]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s, round: "%[3]d"}}
    spec:
      containers:
      - name: server
        image: %[4]s
        command: [testserver, greet]
        readinessProbe: # the first one waits for the port, which spares each pod a whole period
          exec: {command: [sh, -c, "until echo | nc 127.0.0.1 6060; do sleep 0.02; done"]}
          timeoutSeconds: 60
`

// slowRequest keeps its connection open for a moment, so that some always are.
func slowRequest(address string) error {
	conn, err := net.DialTimeout("tcp", address, node.Timeout)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(node.Timeout))
	time.Sleep(20 * time.Millisecond)
	if _, err := conn.Write([]byte("?")); err != nil {
		return err
	}
	if reply, err := io.ReadAll(conn); err != nil || !strings.Contains(string(reply), " ") {
		return fmt.Errorf("got %q: %w", reply, err)
	}
	return nil
}

func TestRolloutsDropNoRequest(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.AddImages(n.Server())
		n.Start()
		replicas := map[string]int{"one": 1, "three": 3}
		write := func(round int) {
			for name, count := range replicas {
				putFile(n, name, fmt.Sprintf(withoutPreStop, name, count, round, node.ServerImage))
			}
		}
		await := func(round int) {
			n.Wait(fmt.Sprint("the pods of round ", round), func() bool {
				pods := slices.DeleteFunc(n.Pods(), func(p v1.Pod) bool { return p.DeletionTimestamp != nil })
				return len(pods) == 4 && !slices.ContainsFunc(pods, func(p v1.Pod) bool {
					return p.Labels["round"] != fmt.Sprint(round) || !node.State{Pod: p}.Is(v1.PodReady)
				})
			})
		}
		write(0)
		await(0)

		var load sync.WaitGroup
		var over atomic.Bool
		var requests atomic.Int64
		defer load.Wait()
		defer over.Store(true)
		for name := range replicas {
			service := addService(n, name, "type: NodePort, selector: {app: "+name+"}, ports: [{port: 80, targetPort: 6060}]")
			for _, address := range []string{service.Spec.ClusterIP + ":80", fmt.Sprintf("%s:%d", node.Address, service.Spec.Ports[0].NodePort)} {
				load.Go(func() {
					for ; !over.Load(); requests.Add(1) {
						if err := slowRequest(address); err != nil {
							n.Errorf("a request to Service %s failed: %v", name, err)
							return
						}
					}
				})
			}
		}
		for round := 1; round <= 20; round++ {
			write(round)
			if round%4 == 0 {
				n.Wait("a new pod to be Ready, which makes an old one stop", func() bool {
					pods := n.Pods()
					return slices.ContainsFunc(pods, func(p v1.Pod) bool {
						return p.Labels["round"] == fmt.Sprint(round) && node.State{Pod: p}.Is(v1.PodReady)
					})
				})
				n.CrashAgent()
			}
			await(round)
		}
		n.Logf("%d requests", requests.Load())
	})
}
