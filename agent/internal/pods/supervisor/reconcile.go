package supervisor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/configsum"
	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/state/store"
	"podherd/internal/sorting"
	"podherd/lifecycle"
)

// waitsForName is all that the cluster hears of a successor until the other pod has gone, which a process that survives SIGKILL can put off for good.
var waitsForName = lifecycle.Event{Type: v1.EventTypeNormal, Reason: "NameTaken", Message: "The pod starts once an earlier pod of its name has stopped on the node"}

// source is the latest set of one origin.
type source struct {
	desired.Set
	byName map[types.NamespacedName]desired.Pod
	// gone has the UIDs that the source chose and whose pods have gone. None is made again.
	gone map[types.UID]bool
}

func newSource(set desired.Set) *source {
	src := &source{Set: set, byName: make(map[types.NamespacedName]desired.Pod, len(set.Pods)), gone: map[types.UID]bool{}}
	for _, wanted := range set.Pods {
		src.byName[desired.NameOf(wanted.Written)] = wanted
	}
	src.Pods = nil
	return src
}

// reconcile acts on a new set. It touches no pod of another origin.
func (s *Supervisor) reconcile(src *source) {
	last := s.sources[src.Origin]
	if last != nil && !src.Complete {
		src.gone = last.gone
	} else if last != nil {
		for _, wanted := range src.byName {
			if last.gone[wanted.UID] {
				src.gone[wanted.UID] = true
			}
		}
	}
	s.sources[src.Origin] = src
	for name, p := range s.pods {
		switch wanted, listed := src.byName[name]; {
		case p.View().Origin == src.Origin:
			if next := nextRequest(p, wanted, src.Policy); src.Complete || next.Remove == "" {
				p.SetRequest(next)
			}
			if listed && src.Policy.FromAPIServer && wanted.UID != p.View().Pod.UID && !p.View().Gone && (last == nil || last.byName[name].UID != wanted.UID) {
				s.cfg.Worker.Record(wanted.Written, waitsForName)
			}
		case listed && p.Request().Remove == "":
			s.cfg.Worker.Record(wanted.Written, desired.NameTaken(cmp.Or(wanted.Source, string(src.Origin)), cmp.Or(p.Request().Source, string(p.View().Origin))))
		}
	}
	s.createAll(src)
}

func (s *Supervisor) createAll(src *source) {
	before := len(s.unstarted)
	for name := range src.byName {
		s.create(src, name)
	}
	sorting.Sort(s.unstarted[before:], func(a, b *pod) int { return cmp.Compare(s.cfg.Priority(a.View().Pod), s.cfg.Priority(b.View().Pod)) })
}

// nextRequest says what becomes of a pod that exists, given what its source now wants under its name. A stop is never called off.
func nextRequest(p *pod, wanted desired.Pod, policy desired.Policy) worker.Request {
	request, current := p.Request(), p.View().Pod
	switch {
	case request.Remove != "":
	case policy.FromAPIServer && wanted.UID == current.UID:
		request.Written = wanted.Written
	case policy.FromAPIServer:
		request.Remove, request.Forced, request.ForcedGrace = policy.WhyRemoved, policy.Forced, policy.MissedGrace
	case p.fixedUID && wanted.UID == current.UID:
		request.Source = wanted.Source
	case len(current.OwnerReferences) > 0:
		request.Remove = fmt.Sprintf("%s %s no longer wants it", current.OwnerReferences[0].Kind, current.OwnerReferences[0].Name)
	case p.fixedUID || wanted.Written == nil || wanted.UID != "":
		request.Remove = cmp.Or(policy.WhyRemoved, "its source no longer wants it")
	case wanted.Written != request.Written && !policy.SameSpec(request.Written, wanted.Written):
		request.Remove = "its spec changed in " + wanted.Source
	default:
		request.Written, request.Source = wanted.Written, wanted.Source
	}
	if wanted.UID != "" && wanted.UID != current.UID { // its successor waits
		request.ForcedGrace = 0
	}
	request.Stop = wanted.Stopped
	return followConfig(request, wanted.Config, current.UID)
}

// followConfig replaces a pod that asked for it when its configuration changes.
func followConfig(request worker.Request, config configsum.Sum, uid types.UID) worker.Request {
	switch now := config.Salted(uid); {
	case request.Remove != "" || config.Incomplete: // its successor could not start
	case request.Config == "" || now == "":
		request.Config = now
	case request.Config != now:
		request.Remove = "a ConfigMap or Secret that it uses changed"
	}
	return request
}

// create makes the pod that a source wants under a name, if the name is free.
func (s *Supervisor) create(src *source, name types.NamespacedName) {
	wanted, listed := src.byName[name]
	if !listed || wanted.Over || s.pods[name] != nil || src.gone[wanted.UID] {
		return
	} else if src.Policy.FromAPIServer && s.cfg.Unadopted != nil && s.cfg.Unadopted(wanted) {
		return
	}
	uid := cmp.Or(wanted.UID, types.UID(uuid.NewString()))
	w := worker.New(s.cfg.Worker, store.Pod{
		UID: uid, Origin: src.Origin, Created: time.Now(), Written: wanted.Written, Source: wanted.Source,
		Owned: wanted.UID != "", FromAPIServer: src.Policy.FromAPIServer, Config: wanted.Config.Salted(uid), Reported: wanted.Reported,
	})
	request := w.Request()
	request.Stop = wanted.Stopped
	w.SetRequest(request)
	s.add(&pod{Worker: w, fixedUID: wanted.UID != ""})
}

// release frees the name of a pod that has gone. Its own origin gets it first, so that an edit cannot lose a name.
func (s *Supervisor) release(last desired.Observed) {
	name := desired.NameOf(last.Pod)
	fixedUID := s.pods[name].fixedUID
	delete(s.pods, name)
	if own := s.sources[last.Origin]; own != nil {
		if fixedUID {
			own.gone[last.Pod.UID] = true
		}
		s.create(own, name)
	}
	for _, origin := range slices.Sorted(maps.Keys(s.sources)) {
		s.create(s.sources[origin], name)
	}
}
