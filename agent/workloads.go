package agent

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/builtin/claims"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/pods/admission"
	"podherd/agent/internal/pods/supervisor"
	"podherd/agent/internal/source/workloads/controller"
)

func (a *agent) openController() (err error) {
	holdStopped := func() { a.gate.Set("a stop", a.holdStopped) } // named so as to be asked first
	a.controller, err = controller.Open(controller.Config{
		Store: a.store, Now: newClock(), Want: a.want, StopsChanged: holdStopped, Record: a.events.Record, Logger: a.cfg.Logger,
		Misfit: func(pod *v1.Pod) string { return admission.OwnMisfit(pod, a.self) },
	})
	holdStopped()
	return err
}

func (a *agent) holdStopped(pod *v1.Pod) admission.Hold {
	name := a.controller.Stopped(pod)
	if name == "" {
		return admission.Hold{}
	}
	if pod.Namespace != "default" {
		name += " -n " + pod.Namespace
	}
	return admission.Hold{Reason: "Stopped", Message: fmt.Sprintf(`it was stopped by hand; "podherd start %s" starts it again`, name)}
}

// want binds the claims, and then has the pods made.
func (a *agent) want(pods []supervisor.Wanted, templated []*v1.PersistentVolumeClaim) {
	objects := a.catalog()
	templated = slices.DeleteFunc(templated, func(claim *v1.PersistentVolumeClaim) bool {
		return catalog.Get[*v1.PersistentVolumeClaim](objects, claim.Namespace, claim.Name).Object != nil
	})
	wanted := claims.Wanted{
		Claims:  append(catalog.Objects[*v1.PersistentVolumeClaim](objects), templated...),
		Volumes: catalog.Objects[*v1.PersistentVolume](objects),
	}
	for _, pod := range pods {
		wanted.Pods = append(wanted.Pods, pod.Pod)
	}
	a.claims.Want(wanted)
	a.supervisor.Want(pods)
}
