package agent

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/admission"
	"podherd/agent/internal/catalog"
	"podherd/agent/internal/claims"
	"podherd/agent/internal/controller"
	"podherd/agent/internal/supervisor"
)

func (n *node) openController() (err error) {
	holdStopped := func() { n.gate.Set("a stop", n.holdStopped) } // named so as to be asked first
	n.controller, err = controller.Open(controller.Config{
		Store: n.store, Now: newClock(), Want: n.want, StopsChanged: holdStopped, Record: n.events.Record, Logger: n.cfg.Logger,
		Misfit: func(pod *v1.Pod) string { return admission.OwnMisfit(pod, n.self) },
	})
	holdStopped()
	return err
}

func (n *node) holdStopped(pod *v1.Pod) admission.Hold {
	name := n.controller.Stopped(pod)
	if name == "" {
		return admission.Hold{}
	}
	if pod.Namespace != "default" {
		name += " -n " + pod.Namespace
	}
	return admission.Hold{Reason: "Stopped", Message: fmt.Sprintf(`it was stopped by hand; "podherd start %s" starts it again`, name)}
}

// want binds the claims, and then has the pods made.
func (n *node) want(pods []supervisor.Wanted, templated []*v1.PersistentVolumeClaim) {
	objects := n.catalog()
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
	n.claims.Want(wanted)
	n.supervisor.Want(pods)
}
