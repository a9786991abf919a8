package report

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestGrowth(t *testing.T) {
	got := Growth([]Result{
		{Pods: 500, Samples: map[Figure][]float64{StartPerPod: {46}, AgentCPUPerPod: {9}, NodeCPUPerPod: {90}}},
		{Pods: 50, Samples: map[Figure][]float64{StartPerPod: {40}, AgentCPUPerPod: {10}, NodeCPUPerPod: {60}}},
	})
	want := `| podherd's own cost for each pod       | 50 pods | 500 pods | 500 ÷ 50 |
|---------------------------------------|--------:|---------:|---------:|
| Files written → all running, ms a pod |      40 |       46 |    1.15× |
| Agent CPU in that time, ms a pod      |      10 |        9 |    0.90× |
| Node CPU in that time, ms a pod       |      60 |       90 |    1.50× |
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
