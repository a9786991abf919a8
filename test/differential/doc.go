// Package differential runs seeded random scenarios on podherd and on a real
// kubelet, and compares what the containers record and what the agents report.
//
// A scenario is a pod and a list of steps. Each step does one thing to the pod and
// waits for it to reach a steady state, so that load changes only how long a scenario takes.
// The generator predicts each steady state, but only to know when to go on: the verdict
// comes from comparing the two records.
//
// Read scenario.go, then compare.go. Only run_test.go needs root, or blocks.
package differential
