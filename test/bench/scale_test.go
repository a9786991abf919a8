//go:build root

package bench

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/bench/report"
	"podherd/test/internal/node"
)

// repeats is how often a short step is timed. The median is shown.
const repeats = 5

// TestScale shows how costs grow with the number of pods, which have no probes.
func TestScale(t *testing.T) {
	onDisk(t, func(n *node.Node) {
		pid := startPodherd(n)
		m := newMeasurement(n, watcher(n, report.Podherd, podherd, pid))
		// The first pod makes the bridge, and a Service starts the name server: neither is a cost per pod.
		edited := newPod(n, "edited", container("app", polite))
		edited.put()
		put(n, "service", document(n, service(edited.Name)))
		edited.at("app start", 1)
		settle()
		rssBefore, pssBefore := rss(pid), supervisionPSS(n)

		pods := newPods(n, container("app", serves))
		ownBefore, childrenBefore, nodeBefore := cpu(pid), childrenCPU(n, pid), nodeCPU(n)
		began := putAll(pods)
		took := lastStart(n, pods).Sub(began)
		own, children, whole := cpu(pid)-ownBefore, childrenCPU(n, pid)-childrenBefore, nodeCPU(n)-nodeBefore
		settle()
		rssAfter, pssAfter := rss(pid), supervisionPSS(n)
		idle := watchIdle(n)

		costs := report.Table{{fmt.Sprint(len(pods), " pods"), "In all", "Per added pod"}}
		add := func(what string, total, before float64) {
			costs.Add(what, total, (total-before)/float64(len(pods)))
		}
		add("Files written → all running (ms)", milliseconds(took), 0)
		add("Agent CPU in that time (ms)", own, 0)
		add("CPU of the programs it ran (ms)", children, 0)
		add("Node CPU in that time (ms)", milliseconds(whole), 0)
		add("Agent RSS (MiB)", rssAfter, rssBefore)
		add("PSS of all supervision (MiB)", pssAfter, pssBefore)
		add("`podherd get pods` (ms)", median(func(int) time.Duration { return timeGet(n) }), 0)
		costs.Add("One file edited → new app running (ms)", median(func(i int) time.Duration { return timeEdit(edited, i) }))
		add("Agent started again → all listed as running (ms)", median(func(int) time.Duration { return timeRestart(n, len(pods)+1) }), 0)
		if count := restarts(pods); count > 0 {
			n.Fatalf("%d containers were restarted for no reason", count)
		}
		n.WriteFile(fmt.Sprintf("%s/scale-%d.md", benchDir, len(pods)), heading(n)+costs.String()+"\n"+idle.String()+"\n")
		count := float64(len(pods))
		m.record(report.StartPerPod, milliseconds(took)/count)
		m.record(report.AgentCPUPerPod, own/count)
		m.record(report.NodeCPUPerPod, milliseconds(whole)/count)
		m.store(fmt.Sprint("scale/", len(pods)))
		n.Kill(n.Agent) // the pods end with the node, which is quicker
	})
}

// putAll returns when the first file arrived.
func putAll(pods []*pod) time.Time {
	began := pods[0].put()
	for _, p := range pods[1:] {
		p.put()
	}
	return began
}

func median(once func(i int) time.Duration) float64 {
	var samples []float64
	for i := range repeats {
		samples = append(samples, milliseconds(once(i)))
	}
	return report.Median(samples)
}

func timeGet(n *node.Node) time.Duration {
	began := time.Now()
	n.Exec(podherd, "get", "pods")
	return time.Since(began)
}

// timeEdit makes the edit numbered i, from 0. Its time includes the old app's stop.
func timeEdit(p *pod, i int) time.Duration {
	time.Sleep(time.Second)
	p.Spec.Containers[0].Env = []v1.EnvVar{{Name: "EDIT", Value: strconv.Itoa(i)}}
	began := p.put()
	return p.at("app start", i+2).Sub(began)
}

func timeRestart(n *node.Node, pods int) time.Duration {
	defer time.Sleep(2 * time.Second) // for the new agent to finish taking over, and to restart whatever it lost
	n.Stop(n.Agent)
	began := time.Now()
	n.Launch(n.Agent)
	for ; time.Since(began) < node.Timeout; time.Sleep(5 * time.Millisecond) { // Wait's steps are too coarse
		list, err := node.Get[runningList]("/api/v1/pods")
		if err == nil && list.running() == pods {
			return time.Since(began)
		}
	}
	n.Fatalf("the new agent does not list %d running pods", pods)
	return 0
}

// A runningList is as little of a v1.PodList as will do, because decoding it is timed too.
type runningList struct {
	Items []struct {
		Status struct {
			ContainerStatuses []struct{ State struct{ Running *struct{} } }
		}
	}
}

func (l runningList) running() (count int) {
	for _, p := range l.Items {
		if apps := p.Status.ContainerStatuses; len(apps) == 1 && apps[0].State.Running != nil {
			count++
		}
	}
	return count
}

// watchIdle leaves the node alone, and says who woke all the same.
func watchIdle(n *node.Node) report.Table {
	roles := supervisors(n)
	cpuBefore, switchesBefore := map[int]float64{}, map[string]float64{}
	for _, pids := range roles {
		for _, pid := range pids {
			cpuBefore[pid] = cpu(pid)
			maps.Copy(switchesBefore, switches(pid))
		}
	}
	time.Sleep(*window)
	table := report.Table{{fmt.Sprintf("Idle for %g s", window.Seconds()), "Processes", "Context switches a minute", "CPU ms a minute", "PSS (MiB)"}}
	for _, role := range slices.Sorted(maps.Keys(roles)) {
		used := sum(roles[role], func(pid int) float64 { return max(0, cpu(pid)-cpuBefore[pid]) })
		woke := sum(roles[role], func(pid int) (total float64) {
			for thread, count := range switches(pid) {
				total += max(0, count-switchesBefore[thread])
			}
			return total
		})
		table.Add("`"+role+"`", float64(len(roles[role])), woke/window.Minutes(), used/window.Minutes(), sum(roles[role], pss))
	}
	return table
}
