package node

import (
	"os"
	"slices"
	"sync"
)

// KubectlProgram is the real kubectl.
const KubectlProgram = toolsDir + "/test/kubectl"

var kubeconfigMu sync.Mutex

// Kubeconfig returns a file with the output of "podherd kubeconfig", made once for the node.
func (n *Node) Kubeconfig() string {
	n.Helper()
	const path = testDir + "/kubeconfig"
	kubeconfigMu.Lock()
	defer kubeconfigMu.Unlock()
	if _, err := os.Stat(path); err != nil {
		n.WriteFile(path, n.CLI("kubeconfig"))
	}
	return path
}

// KubectlArgs puts the flags that point [KubectlProgram] at the agent before args.
func (n *Node) KubectlArgs(args ...string) []string {
	n.Helper()
	return slices.Concat([]string{"--kubeconfig", n.Kubeconfig(), "--cache-dir", testDir + "/kubectl-cache"}, args)
}

// TryKubectl runs kubectl to its end, and returns its output. The error holds its stderr.
func (n *Node) TryKubectl(args ...string) (string, error) {
	n.Helper()
	return n.Try(KubectlProgram, n.KubectlArgs(args...)...)
}

// Kubectl is TryKubectl for a command that must succeed.
func (n *Node) Kubectl(args ...string) string {
	n.Helper()
	return n.Exec(KubectlProgram, n.KubectlArgs(args...)...)
}
