// Package differential plays seeded random stories on podherd and on a real
// kubelet, and compares what the containers record and what the agents report.
//
// A story is a pod and a list of steps. Each step does one thing to the pod and
// waits for it to come to rest, so that load changes only how long a story takes.
// The generator foresees each rest, but only to know when to go on: the verdict
// comes from comparing the two records.
//
// Read story.go, then compare.go. Only play_test.go needs root, or blocks.
package differential
