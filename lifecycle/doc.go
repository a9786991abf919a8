// Package lifecycle decides the life of one pod: start order, restarts,
// back-off, probe thresholds, stop order and status. Read [Pod] first.
//
// It is a pure, level-triggered state machine. It has no clock, disk or
// network, and nothing in it blocks. Its driver takes turns:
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
// A pod moves through these stages:
//
//	waiting → preparing → running → withdrawing → stopping → dismantling
//	   ↑                     ↑                       │         │  │  │
//	   │                     └─ all containers again ┘         │  │  └→ removing → gone
//	   └────────── drained, rebooted or sandbox lost ──────────┘  └→ finished ─┘
//
// A pod that is removed or ends while waiting goes straight to removing or finished.
//
// Later releases may add operations, facts and fields.
package lifecycle
