//go:build root && cluster

package conformance

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

// The files that conformance.mk prepares and reads.
const (
	workDir  = node.Checkout + "/.cache/conformance"
	podherd  = workDir + "/podherd"
	upstream = workDir + "/upstream.test"
)

var (
	focus  = flag.String("focus", "", "only the tests whose names match this `regexp`")
	atOnce = flag.Int("at-once", 24, "how many tests run together; most of them only wait")
	limit  = flag.Duration("limit", time.Hour, "the time after which the remaining tests have failed")
)

func TestMain(m *testing.M) { node.Main(m) }

func TestList(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		run, left := selection(n)
		var list strings.Builder
		for _, name := range run {
			fmt.Fprintf(&list, "runs      %s\n", name)
		}
		for _, name := range left {
			fmt.Fprintf(&list, "left out  %s: %s\n", name, reasonFor(name, leftOut))
		}
		n.WriteFile(workDir+"/list.txt", fmt.Sprintf("%s%d run, and %d are left out.\n", &list, len(run), len(left)))
	})
}

func TestConformance(t *testing.T) {
	cluster.RunBare(t, func(c *cluster.Cluster) {
		chosen, _ := selection(c.Node)
		if len(chosen) == 0 || *atOnce < 1 {
			c.Fatalf("nothing to run: %d chosen tests match %q, at %d at once; see make conformance-list", len(chosen), *focus, *atOnce)
		}
		start(c)
		results, failed := judge(chosen, runUpstream(c, chosen))
		c.WriteFile(workDir+"/results.txt", results)
		c.WriteFile(workDir+"/agent.log", c.Agent.Log())
		c.Kill(c.Agent) // fails if it has ended by itself
		if failed > 0 {
			c.Errorf("%d of upstream's tests failed", failed)
		}
	})
}

// selection asks upstream's program for the names of its tests.
func selection(n *node.Node) (run, left []string) {
	pattern, err := regexp.Compile(*focus)
	if err != nil {
		n.Fatalf("FOCUS: %v", err)
	}
	report := n.TempDir() + "/all.json"
	n.Exec(upstream, "-ginkgo.dry-run", "-ginkgo.focus=.", "-ginkgo.json-report="+report, "-kubeconfig=/dev/null")
	return choose(slices.Collect(maps.Keys(readReport(n, report))), pattern)
}

func readReport(n *node.Node, path string) map[string]outcome {
	outcomes, err := parseReport([]byte(n.ReadFile(path)))
	n.Must(err)
	return outcomes
}

func start(c *cluster.Cluster) {
	images := addStandIns(c.Node)
	c.ControllerManager.Flags = []string{"--controllers=*"} // adds to the few that other tests need
	c.Agent.Program = podherd
	c.StartContainerd()
	c.StartControlPlane()
	c.Join()
	c.StartServices()
	for _, name := range images {
		c.Wait("the import of "+name, func() bool { return strings.Contains(c.Ctr("images", "list", "--quiet"), name) })
	}
}

// runUpstream runs each test once: a failure is never tried again.
func runUpstream(c *cluster.Cluster, names []string) map[string]outcome {
	const report = workDir + "/upstream.json"
	c.Must(os.RemoveAll(report))
	log, err := os.Create(workDir + "/upstream.log")
	c.Must(err)
	defer log.Close()

	args := []string{
		"run", "-v", "--no-color", "--silence-skips", "--seed=1", fmt.Sprint("--procs=", min(*atOnce, len(names))),
		"--timeout=" + limit.String(), "--output-dir=" + workDir, "--json-report=upstream.json",
	}
	for _, name := range names {
		args = append(args, "--focus=^upstream "+regexp.QuoteMeta(name)+"$") // Ginkgo puts the suite's name first
	}
	ginkgo := exec.Command(workDir+"/ginkgo", append(args, upstream, "--",
		"-kubeconfig="+cluster.AdminKubeconfig, "-kubectl-path="+node.KubectlProgram, "-num-nodes=1", "-disable-log-dump")...)
	ginkgo.Dir, ginkgo.Stdout, ginkgo.Stderr = c.TempDir(), log, log
	ginkgo.Env = append(os.Environ(), "HOME="+ginkgo.Dir) // for kubectl's cache
	exit := ginkgo.Run()
	if _, err := os.Stat(report); err != nil {
		c.Fatalf("Ginkgo wrote no report (%v): see upstream.log", exit)
	}
	return readReport(c.Node, report)
}
