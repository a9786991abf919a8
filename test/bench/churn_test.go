//go:build root

package bench

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/test/bench/report"
	"podherd/test/internal/node"
)

var minutes = flag.Int("minutes", 20, "how long the churn lasts")

const (
	metricsAddress = "127.0.0.1:9464"
	roundLength    = 5 * time.Second
	churnRows      = 20
)

// TestChurn shows whether anything grows while objects with ever new names come
// and go. Each row is taken at the same point of a round, with the same objects present.
func TestChurn(t *testing.T) {
	onDisk(t, func(n *node.Node) {
		if *minutes < 1 {
			n.Fatal("MINUTES must be 1 or more")
		}
		n.Agent.Flags = []string{"--metrics-address", metricsAddress}
		agent := startPodherd(n)
		log := churnLog{node: n, agent: agent, began: time.Now(), heading: heading(n), load: watchCPU(n)}
		length := time.Duration(*minutes) * time.Minute
		roundsPerRow := max(1, int(length/roundLength)/churnRows)

		tick := time.NewTicker(roundLength)
		defer tick.Stop()
		var old *generation
		for round := 1; time.Since(log.began) < length; round++ {
			watchers := []*exec.Cmd{follow(n, "get", "pods", "--watch"), follow(n, "get", "events", "--watch")}
			fresh := arrive(n, round)
			if old != nil {
				watchers = append(watchers, follow(n, "logs", "--follow", old.pod.Name))
				old.edit()
				old.leave()
			}
			fresh.inspect()
			old = fresh
			for _, cmd := range watchers {
				_ = cmd.Process.Kill() // a client that goes without a word
				_ = cmd.Wait()
			}
			<-tick.C
			if round%roundsPerRow == 0 {
				log.sample(strconv.Itoa(round))
			}
		}
		n.RemoveAllPods()
		time.Sleep(roundLength)
		log.sample("all gone")
	})
}

func follow(n *node.Node, args ...string) *exec.Cmd {
	cmd := exec.Command(podherd, args...)
	n.Must(cmd.Start())
	return cmd
}

// A generation is a pod, a Deployment behind a Service, and a Job. It lives for two rounds.
type generation struct {
	node          *node.Node
	pod, web, job *pod // the last two are templates
}

func arrive(n *node.Node, round int) *generation {
	const crashesOnce = `echo hello; if mkdir /marks/crashed 2>/dev/null; then say start; exit 1; fi; ` + polite
	web := container("app", `httpd -p 8080 -h /marks; `+polite)
	web.ReadinessProbe = probedServer().ReadinessProbe
	web.ReadinessProbe.PeriodSeconds = 1
	g := &generation{
		node: n,
		pod:  newPod(n, fmt.Sprint("pod-", round), container("app", crashesOnce)),
		web:  newPod(n, fmt.Sprint("web-", round), web),
		job:  newPod(n, fmt.Sprint("job-", round), container("app", "say start; echo done")),
	}
	g.job.Spec.RestartPolicy = v1.RestartPolicyNever
	g.pod.put()
	g.putWeb()
	put(n, g.job.Name, document(n, &batchv1.Job{
		TypeMeta:   metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: metav1.ObjectMeta{Name: g.job.Name},
		Spec:       batchv1.JobSpec{Template: v1.PodTemplateSpec{Spec: g.job.Spec}},
	}))
	return g
}

func (g *generation) putWeb() {
	put(g.node, g.web.Name, document(g.node, service(g.web.Name))+document(g.node, &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: metav1.ObjectMeta{Name: g.web.Name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: g.web.Labels},
			Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: g.web.Labels}, Spec: g.web.Spec},
		},
	}))
}

// inspect waits until all has run, and looks at it as a user would.
func (g *generation) inspect() {
	n := g.node
	g.pod.at("app start", 2)
	g.web.at("app start", 1)
	g.job.at("app start", 1)
	n.Wait(g.pod.Name+" to take a command", func() bool {
		_, err := n.Try(podherd, "exec", g.pod.Name, "--", "true")
		return err == nil
	})
	n.Exec(podherd, "logs", g.pod.Name)
	n.Exec(podherd, "get", "pods")
	n.Exec(podherd, "describe", "deploy", g.web.Name)
}

func (g *generation) edit() {
	edit := []v1.EnvVar{{Name: "EDITED", Value: "yes"}}
	g.pod.Spec.Containers[0].Env, g.web.Spec.Containers[0].Env = edit, edit
	g.pod.put()
	g.putWeb()
	g.pod.at("app start", 3)
	g.web.at("app start", 2)
}

func (g *generation) leave() {
	for _, p := range []*pod{g.pod, g.web, g.job} {
		g.node.Must(os.Remove(manifestFile(p.Name)))
	}
}

// A churnLog rewrites churn.md with each sample, so that a long run can be looked at.
type churnLog struct {
	node    *node.Node
	agent   int
	began   time.Time
	heading string
	load    func() float64
	table   report.Table
}

func (l *churnLog) sample(round string) {
	header, row := []string{"Round"}, []float64{}
	add := func(title string, value float64) { header, row = append(header, title), append(row, value) }
	add("Minute", time.Since(l.began).Minutes())
	add("Node CPU %", l.load())
	add("Agent RSS MiB", rss(l.agent))
	metrics := scrape(l.node)
	add("Live heap MiB", metrics("go_gc_heap_live_bytes")/(1<<20))
	add("Goroutines", metrics("go_goroutines"))
	add("Fds", descriptors(l.agent))
	roles := supervisors(l.node)
	for _, helper := range []string{node.Keeper, "name-server"} {
		add(helper+" RSS MiB", sum(roles["podherd "+helper], rss))
		add("Fds", sum(roles["podherd "+helper], descriptors))
	}
	for _, folder := range []struct{ name, path string }{{"State", node.StateDir}, {"Run", node.RunDir}, {"Logs", node.LogDir}} {
		size, entries := folderSize(folder.path)
		add(folder.name+" KiB", size)
		add("Files", entries)
	}
	if l.table == nil {
		l.table = report.Table{header}
	}
	l.table.Add(round, row...)
	l.node.WriteFile(benchDir+"/churn.md", l.heading+l.table.String())
	l.load = watchCPU(l.node)
}

// scrape reads the agent's metrics, and returns a look-up for those without labels.
func scrape(n *node.Node) func(name string) float64 {
	client := http.Client{Timeout: node.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + metricsAddress + "/metrics")
	n.Must(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	n.Must(err)
	return func(name string) (value float64) {
		_, rest, _ := strings.Cut(string(page), "\n"+name+" ")
		if _, err := fmt.Sscan(rest, &value); err != nil {
			n.Fatalf("the agent has no metric %s: %v", name, err)
		}
		return value
	}
}
