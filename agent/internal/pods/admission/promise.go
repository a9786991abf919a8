package admission

import "slices"

func (q *queue) setPromised(w *waiter, promised bool) {
	if q.promised[w] == promised {
		return
	}
	if q.generation++; promised {
		q.promised[w] = true
	} else {
		delete(q.promised, w)
	}
}

// promisedBefore returns the pods whose room w may not take. Only a cluster's critical pod goes before those of lower priority.
func (q *queue) promisedBefore(w *waiter) (pods []*podInfo) {
	for other := range q.promised {
		if other.pod.UID != w.pod.UID && (!w.ofCluster() || w.resize || other.rank() >= w.rank()) {
			pods = append(pods, &other.info)
		}
	}
	return pods
}

// withPromised returns the admitted pods, as if those whose room w may not take were among them.
func (q *queue) withPromised(w *waiter) *admittedPods {
	promised := q.promisedBefore(w)
	if len(promised) == 0 {
		return &q.admitted
	}
	all := newAdmittedPods()
	for _, p := range slices.Concat(q.admitted.byName, promised) {
		all.put(*p)
	}
	return &all
}
