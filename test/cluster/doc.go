// Package cluster tests podherd as a Node of a real Kubernetes control plane. The tests are stories as in
// test/e2e, behind the build tags "root" and "cluster": run them with `make test-cluster`.
//
// A control plane is costly, so a story is given to share, or to alone if it disturbs the daemons or the Node.
// Read pods_test.go first.
package cluster
