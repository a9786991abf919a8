// Package bench measures podherd, and its peers on the same work, each in a
// throwaway node. The measurements are written as tests because package node runs
// tests; they fail only if the work itself goes wrong, never on a figure.
//
// Run them through bench.mk, on a quiet machine. Each blocks for minutes, and
// leaves its results in .cache/bench. Read compare_test.go first; scale_test.go
// and churn_test.go are about podherd alone, cluster_test.go about a Node of a cluster,
// and floor_test.go about containerd without an agent.
package bench
