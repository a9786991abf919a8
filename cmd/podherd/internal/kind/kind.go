// Package kind lists the kinds of object that the command line can name, and
// where the agent serves each. It only holds data: read [Kind] first.
package kind

import (
	"fmt"
	"slices"
	"strings"
)

// Kind is a type of object, with the names that kubectl has for it.
type Kind struct {
	Plural, Singular, Short string
	API                     string // the path of its group and version
	ClusterScoped           bool   // it has no namespace
}

const core, apps, batch, discovery = "api/v1", "apis/apps/v1", "apis/batch/v1", "apis/discovery.k8s.io/v1"

const networking = "apis/networking.k8s.io/v1"

// The kinds. Manifest is podherd's own: a file in the manifest folder.
var (
	Pod                   = Kind{Plural: "pods", Singular: "pod", Short: "po", API: core}
	Event                 = Kind{Plural: "events", Singular: "event", Short: "ev", API: core}
	Node                  = Kind{Plural: "nodes", Singular: "node", Short: "no", API: core, ClusterScoped: true}
	ConfigMap             = Kind{Plural: "configmaps", Singular: "configmap", Short: "cm", API: core}
	Secret                = Kind{Plural: "secrets", Singular: "secret", API: core}
	Namespace             = Kind{Plural: "namespaces", Singular: "namespace", Short: "ns", API: core, ClusterScoped: true}
	PersistentVolumeClaim = Kind{Plural: "persistentvolumeclaims", Singular: "persistentvolumeclaim", Short: "pvc", API: core}
	PersistentVolume      = Kind{Plural: "persistentvolumes", Singular: "persistentvolume", Short: "pv", API: core, ClusterScoped: true}
	Service               = Kind{Plural: "services", Singular: "service", Short: "svc", API: core}
	Endpoints             = Kind{Plural: "endpoints", Singular: "endpoints", Short: "ep", API: core}
	EndpointSlice         = Kind{Plural: "endpointslices", Singular: "endpointslice", API: discovery}
	Ingress               = Kind{Plural: "ingresses", Singular: "ingress", Short: "ing", API: networking}
	IngressClass          = Kind{Plural: "ingressclasses", Singular: "ingressclass", API: networking, ClusterScoped: true}
	Deployment            = Kind{Plural: "deployments", Singular: "deployment", Short: "deploy", API: apps}
	ReplicaSet            = Kind{Plural: "replicasets", Singular: "replicaset", Short: "rs", API: apps}
	StatefulSet           = Kind{Plural: "statefulsets", Singular: "statefulset", Short: "sts", API: apps}
	DaemonSet             = Kind{Plural: "daemonsets", Singular: "daemonset", Short: "ds", API: apps}
	ControllerRevision    = Kind{Plural: "controllerrevisions", Singular: "controllerrevision", API: apps}
	Job                   = Kind{Plural: "jobs", Singular: "job", API: batch}
	CronJob               = Kind{Plural: "cronjobs", Singular: "cronjob", Short: "cj", API: batch}
	Manifest              = Kind{Plural: "manifests", Singular: "manifest"}
)

// Sets of kinds, in the order in which help and errors list them.
var (
	WithRollouts = Set{Deployment, StatefulSet, DaemonSet}
	PodOwners    = Set{Deployment, StatefulSet, DaemonSet, Job, CronJob, ReplicaSet}
	Workloads    = Set{Deployment, StatefulSet, DaemonSet, Job, CronJob}
	// PodAndWorkloads are the objects of a manifest that run something.
	PodAndWorkloads = Set{Pod, Deployment, StatefulSet, DaemonSet, Job, CronJob}
)

// Set is the kinds that a command takes.
type Set []Kind

// Find returns the kind that has this name, in any letter case.
func (s Set) Find(name string) (Kind, error) {
	for _, k := range s {
		if name != "" && slices.Contains([]string{k.Plural, k.Singular, k.Short}, strings.ToLower(name)) {
			return k, nil
		}
	}
	return Kind{}, fmt.Errorf("unknown type %q; choose from: %s", name, strings.Join(s.Plurals(), ", "))
}

// Plurals names each kind.
func (s Set) Plurals() (names []string) {
	for _, k := range s {
		names = append(names, k.Plural)
	}
	return names
}

// Help gives each kind a line of a help text, with its short name.
func (s Set) Help() (text string) {
	for _, k := range s {
		text += "\n  " + k.Plural
		if k.Short != "" {
			text += " (" + k.Short + ")"
		}
	}
	return text
}
