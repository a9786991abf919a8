package admission

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/lifecycle/podspec"
)

const criticalPriority = 2_000_000_000

func priority(pod *v1.Pod) int32 { return *cmp.Or(pod.Spec.Priority, new(int32)) }

func critical(pod *v1.Pod) bool { return priority(pod) >= criticalPriority }

// chooseVictims returns the pods that must end for a critical one to fit, or none if that would not help. It takes as
// few Guaranteed pods as it can, then as few Burstable ones, and never a pod of the files.
func chooseVictims(pod *v1.Pod, others []*podInfo, short []shortage) (victims []*podInfo) {
	if !critical(pod) {
		return nil
	}
	victims = slices.DeleteFunc(slices.Clone(others), func(p *podInfo) bool {
		return desired.OriginOf(p.pod) != desired.Cluster || priority(p.pod) >= priority(pod)
	})
	if lack(short, victims) > 0 {
		return nil
	}
	for _, class := range []v1.PodQOSClass{v1.PodQOSGuaranteed, v1.PodQOSBurstable, v1.PodQOSBestEffort} {
		var spared, taken []*podInfo
		for _, p := range victims {
			if podspec.QOSClass(&p.pod.Spec) == class {
				spared = append(spared, p)
			} else {
				taken = append(taken, p)
			}
		}
		for victims = taken; lack(short, victims) > 0; {
			left := func(p *podInfo) float64 { return lack(short, append(slices.Clip(victims), p)) }
			best := slices.MinFunc(spared, func(a, b *podInfo) int {
				return cmp.Or(cmp.Compare(left(a), left(b)),
					cmp.Compare(a.takes(v1.ResourceMemory), b.takes(v1.ResourceMemory)), cmp.Compare(a.takes(v1.ResourceCPU), b.takes(v1.ResourceCPU)))
			})
			victims, spared = append(victims, best), slices.DeleteFunc(spared, func(p *podInfo) bool { return p == best })
		}
	}
	return victims
}

// lack adds up the share of each shortage that is left once victims have gone.
func lack(short []shortage, victims []*podInfo) (shares float64) {
	for _, s := range short {
		missing := s.missing()
		for _, p := range victims {
			missing -= p.takes(s.name)
		}
		shares += float64(max(0, missing)) / float64(s.missing())
	}
	return shares
}
