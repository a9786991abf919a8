package eviction

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestOnlyTheCauseIsEvicted(t *testing.T) {
	// A check has what is available, and the use of the pods a, b and so on, in MiB. Pod a has the lowest priority, and 0 is no pod.
	type check struct {
		second, available int64
		use               []int64
	}
	six := []int64{100, 100, 100, 100, 100, 100}
	for name, c := range map[string]struct {
		signal   Signal
		capacity int64
		checks   []check
		want     string
	}{
		"a claim grows slowly":                 {NodeFS, 20_000, []check{{0, 2005, nil}, {10, 1995, []int64{500}}, {20, 1600, []int64{500}}, {30, 0, []int64{500}}}, ""},
		"the host writes a lot":                {NodeFS, 20_000, []check{{0, 9000, nil}, {10, 1900, []int64{500}}}, ""},
		"the host leaks memory":                {Memory, 1000, []check{{0, 102, nil}, {10, 98, six}, {20, 50, six}}, ""},
		"the host writes beside a large pod":   {NodeFS, 1000, []check{{0, 500, []int64{450}}, {10, 0, []int64{450}}, {60, 0, []int64{451}}}, ""},
		"the host writes as much as a pod has": {NodeFS, 20_000, []check{{0, 2500, []int64{700}}, {10, 1800, []int64{700}}}, ""},
		"the host writes just after a pod":     {NodeFS, 1000, []check{{0, 900, nil}, {10, 400, []int64{500}}, {20, 50, []int64{500}}}, ""},
		"the host takes memory at once":        {Memory, 1000, []check{{0, 400, []int64{500}}, {10, 60, []int64{500}}}, ""},
		"the host's shortage comes and goes":   {NodeFS, 1000, []check{{0, 500, []int64{450}}, {10, 50, []int64{450}}, {20, 95, []int64{450}}, {30, 101, []int64{450}}, {40, 90, []int64{450}}}, ""},
		"the host adds a little to a hog":      {NodeFS, 1000, []check{{0, 900, []int64{1}}, {10, 105, []int64{796}}, {20, 95, []int64{796}}}, "20s a"},
		"a pod grows after the host wrote":     {NodeFS, 1000, []check{{0, 500, []int64{400, 10}}, {10, 90, []int64{400, 10}}, {20, 20, []int64{400, 80}}}, "20s b"},
		"replicas start and fill the disk":     {NodeFS, 1000, []check{{0, 900, nil}, {10, 0, []int64{180, 180, 190, 180, 170}}}, "10s a"},
		"a fast hog on a full disk":            {NodeFS, 100_000, []check{{0, 3000, nil}, {10, 0, []int64{2100, 3000}}}, "10s b"},
		"a slow hog on a full disk":            {NodeFS, 100_000, []check{{0, 2050, nil}, {10, 2040, []int64{5000, 100}}, {20, 1500, []int64{5000, 640}}, {30, 900, []int64{5000, 1240}}}, "30s b"},
		"a small pod beside a hog":             {Memory, 1000, []check{{0, 150, nil}, {10, 90, []int64{60, 700}}}, "10s b"},
		"priority among large pods":            {Memory, 1000, []check{{0, 150, nil}, {10, 90, []int64{300, 500}}}, "10s a"},
		"replicas grow together":               {NodeFS, 100_000, []check{{0, 2050, nil}, {10, 2047, []int64{9, 9, 9}}, {20, 500, []int64{500, 600, 500}}}, "20s b"},
		"pods that are listed late":            {NodeFS, 20_000, []check{{0, 1900, nil}, {10, 1900, []int64{500}}}, ""},
		"memory was short at start":            {Memory, 960, []check{{0, 76, []int64{370, 370}}, {10, 74, []int64{372, 370}}, {20, 30, []int64{372, 414}}}, "20s b"},
		"a disk was short at start":            {NodeFS, 1000, []check{{0, 0, []int64{900}}}, "0s a"},
		"a layer is freed late":                {NodeFS, 1000, []check{{0, 0, []int64{300, 0, 0}}, {1, 0, []int64{0, 300}}, {9, 0, []int64{0, 300}}, {19, 20, []int64{0, 300}}, {29, 320, nil}}, "0s a"},
		"one eviction is not enough":           {NodeFS, 1000, []check{{0, 0, []int64{300, 300}}, {1, 0, []int64{0, 600}}, {11, 0, []int64{0, 600}}}, "0s a, 11s b"},
	} {
		var d Decision
		var got []string
		for i, check := range c.checks {
			s := Snapshot{Now: time.Duration(check.second) * time.Second, Readings: []Reading{reading(c.signal, check.available*mi, c.capacity*mi)}, First: i == 0}
			if Standalone.sampleIsDue(d.samples, s.Readings[0]) {
				s.Sampled = s.Readings
			}
			for j, use := range check.use {
				if use > 0 {
					s.Pods = append(s.Pods, using(string(rune('a'+j)), int32(min(j, 1)), use*mi, 0))
				}
			}
			if d = Standalone.Decide(d, s); len(d.Evictions) > 0 {
				got = append(got, fmt.Sprint(s.Now, " ", evicted(d)))
			}
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: evicted %q, want %q", name, got, c.want)
		}
	}
}

func TestAThresholdCloseToWhatIsFree(t *testing.T) {
	policy, err := Settings{Hard: map[string]string{"nodefs.available": "49900Mi"}}.Apply(Standalone)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		byPod, byHost int64
		want          string
	}{{150, 0, "a"}, {20, 90, ""}, {4, 0, ""}} {
		free := []Reading{reading(NodeFS, 49_902*mi, 100_000*mi)}
		d := policy.Decide(Decision{}, Snapshot{Readings: free, Sampled: free, First: true})
		short := []Reading{reading(NodeFS, (49_902-c.byPod-c.byHost)*mi, 100_000*mi)}
		if got := evicted(policy.Decide(d, Snapshot{Readings: short, Pods: []Pod{using("a", 0, c.byPod*mi, 0)}})); got != c.want {
			t.Errorf("%+v: evicted %q", c, got)
		}
	}
}
