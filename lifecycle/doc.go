// Package lifecycle decides the life of one pod: start order, restarts,
// back-off, probe thresholds, stop order and status. Read [Pod] first.
//
// It is a pure, level-triggered state machine. It has no clock, disk or
// network, and nothing in it blocks. The caller, here called the driver, asks
// which operations ([Op]) should be under way, carries them out, and reports
// what happened ([Fact]):
//
//	plan := pod.Plan(now)           // what should be under way
//	pod.Apply(now, Began{Ops: new}) // the operations that are not yet
//	save(pod.Save())                // the intent is stored before its effect
//	start the new operations; cancel those that left the plan
//	pod.Apply(now, fact)            // a result, a request, or Woke
//
// The driver must drop the result of an operation that left the plan. After a
// crash it calls [Restore], applies [Resumed] and plans again: whatever was
// under way is planned anew, so every operation must be safe to repeat.
//
// A run is one process of a container, from its start to its exit. Its number
// is the container's restart count.
//
// # Stages
//
//	waiting → preparing → running → withdrawing → stopping → cleaningUp
//	   ↑                     ↑                       │         │  │  │
//	   │                     └─ RestartAllContainers ┘         │  │  └→ removing → gone
//	   └───── drained, evicted, rebooted or sandbox lost ──────┘  └→ finished ─┘
//
// A pod waits for admission, prepares its sandbox and runs. To stop, it first
// withdraws from its Services. A pod that is removed or ends while waiting
// goes straight to removing or finished.
//
// # From a failed liveness probe to a restart
//
//  1. planRun (plan.go) asks for a [LivenessProbe] when one is due.
//  2. Probed.apply (probe.go) counts the failures. At failureThreshold,
//     stopForFailedProbe marks the run as stopping.
//  3. nextStopStep (stop.go) asks for [PreStop], [Signal] and [Kill] in turn.
//  4. Exited.apply (exit.go) records the exit.
//  5. decideRestart (restart.go) applies the restart policy, and
//     scheduleRestart (backoff.go) sets the CrashLoopBackOff delay.
//  6. After that delay, [Pod.Plan] asks for a [Pull] and a [Start].
//
// # Where the other rules are
//
//	state.go       all that is saved
//	apply.go       what the result of an operation changes
//	order.go       the order in which containers start and stop
//	stage.go       the steps from stage to stage
//	timers.go      deadlines, and sleep hooks
//	hook.go        postStart and preStop
//	eviction.go    an eviction, and the back-off after it
//	update.go      what changes in place for a pod from an API server, with resize.go
//	takeover.go    a pod that has a status from before this driver
//	resume.go      what a restart of the driver or a reboot changes
//	status.go      v1.PodStatus, with conditions.go and readinessgates.go
//	timeline.go    the entries of a pod's timeline ([Moment])
//
// Later releases may add operations, facts and fields.
package lifecycle
