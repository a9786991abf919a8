package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/apitypes"
	"podherd/internal/lazy"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

var (
	insufficient = lazy.Regexp(`Insufficient (\S+):`)
	takenPort    = lazy.Regexp(`host port (\d+)/`)
	missing      = lazy.Regexp(`(?i)\b(configmap|secret|persistentvolumeclaim) "([^"]+)" not found`)
	missingKey   = lazy.Regexp(`(?i)couldn't find key (\S+) in (configmap|secret) (?:\S+/)?(\S+)`)
	volumeName   = lazy.Regexp(`for volume "([^"]+)"`)
)

// deadMount is how the agent's errors end for a filesystem that does not answer.
const (
	deadMount       = "is it on a dead mount?"
	deadMountAdvice = `Bring back the server of that mount, or detach it with "umount -f -l". podherd keeps trying.`
)

func mentions(text string, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(strings.ToLower(text), strings.ToLower(phrase)) })
}

// notAdmitted explains a pod that waits for admission.
func (f history) notAdmitted() Finding {
	message := f.Pod.Status.Message
	finding := Finding{Severity: Problem, Reason: cmp.Or(f.Pod.Status.Reason, "Held"), Cause: "It is held back: " + message + "."}
	if queued := f.ofPod(lifecycle.MomentQueued); queued.ok {
		finding.Evidence = []string{"It has waited" + f.since(queued) + ", and starts by itself once this is resolved."}
	}
	if !f.is(v1.PodScheduled) {
		finding.Reason, finding.Cause = "DoesNotFit", "It does not fit on this node: "+message+"."
	}
	if finding.Reason == apitypes.ReasonWaitingForCluster {
		finding.Changes = []Change{advise(`Bring the API server back; "podherd doctor" says what is in the way. The annotation %s, "true" or "false", `+
			"says whether a pod starts without it, if all that it needs is saved. It must be set while the node is connected.", apitypes.StartOfflineAnnotation)}
		return finding
	} else if f.missingObject(&finding, message) {
		return finding
	}
	add := func(c Change) { finding.Changes = append(finding.Changes, c) }
	for _, match := range insufficient().FindAllStringSubmatch(message, -1) {
		add(f.change(f.largestRequest(v1.ResourceName(match[1])), "Request less %s, or stop a pod that requests it. Requests count, not what is in use.", match[1]))
	}
	for _, match := range takenPort().FindAllStringSubmatch(message, -1) {
		for _, c := range podspec.Containers(&f.Pod.Spec) {
			if i := slices.IndexFunc(c.Ports, func(p v1.ContainerPort) bool { return fmt.Sprint(p.HostPort) == match[1] }); i >= 0 {
				add(f.changeIn(c, fmt.Sprintf("ports[%d].hostPort", i), "Choose another port, or stop what holds %s.", match[1]))
			}
		}
	}
	for _, rule := range []struct{ phrase, field, advice string }{
		{"nodeName", "spec.nodeName", "Remove it, or give this node's name."},
		{"nodeSelector", "spec.nodeSelector", "Remove it, or start the agent with that label in --node-labels."},
		{"affinity", "spec.affinity", "Remove the rule, or make it preferred instead of required."},
		{"taint", "spec.tolerations", "Tolerate the taint, or take it out of the agent's --node-taints."},
		{"PriorityClass", "spec.priorityClassName", "Add the PriorityClass to the manifest folder, or remove this field."},
		{"RuntimeClass", "spec.runtimeClassName", "Add the RuntimeClass to the manifest folder, or make the pod agree with it."},
		{"scheduling gate", "spec.schedulingGates", "Remove the gate when the pod should start."},
		{"sysctl", "spec.securityContext.sysctls", "Remove the sysctl, or allow it with the agent's --allowed-unsafe-sysctls."},
	} {
		if strings.Contains(message, rule.phrase) {
			add(f.change(rule.field, "%s", rule.advice))
		}
	}
	if f.Pod.Status.Reason == "WaitingForDevice" || strings.Contains(message, "device plugin") {
		add(advise(`See whether its device plugin runs, or its CDI spec is in /etc/cdi. "kubectl describe node" lists the devices that the node offers.`))
	}
	if strings.Contains(message, "containerd") {
		add(advise(`If this lasts, run "podherd doctor".`))
	}
	return finding
}

// largestRequest returns the field that asks for most of a resource. A limit with no request counts as one.
func (f history) largestRequest(name v1.ResourceName) string {
	place := "spec"
	if own := f.Pod.Spec.Resources; own == nil || own.Requests.Name(name, "").IsZero() {
		largest := slices.MaxFunc(podspec.Containers(&f.Pod.Spec), func(a, b *v1.Container) int {
			return a.Resources.Requests.Name(name, "").Cmp(*b.Resources.Requests.Name(name, ""))
		})
		place = podspec.Place(&f.Pod.Spec, largest.Name)
	}
	return place + ".resources.requests[" + string(name) + "]"
}

// missingObject rewrites finding if message is about an object or a key that is not there.
func (f history) missingObject(finding *Finding, message string) bool {
	if isClusterPod(f.Pod) && mentions(message, "not known yet", "failed to fetch token") {
		finding.Reason, finding.Cause = "WaitingForAPIServer", "It needs something that the API server has not given to this node yet."
		finding.Changes = []Change{advise(`The pod starts by itself once that arrives. If this lasts, run "podherd doctor".`)}
		return true
	}
	var kind, name, key string
	if match := missing().FindStringSubmatch(message); match != nil {
		kind, name = match[1], match[2]
	} else if match := missingKey().FindStringSubmatch(message); match != nil {
		key, kind, name = match[1], match[2], match[3]
	}
	uses := slices.DeleteFunc(podspec.Uses(&f.Pod.Spec), func(u podspec.Use) bool {
		return !strings.EqualFold(u.Kind, kind) || u.Name != name || u.Optional || key != "" && u.Keys != nil && !slices.Contains(u.Keys, key)
	})
	if len(uses) == 0 {
		return false
	}
	use := uses[max(0, slices.IndexFunc(uses, func(u podspec.Use) bool { return slices.Contains(u.Keys, key) }))]
	if finding.Reason = "Missing" + use.Kind; key != "" {
		finding.Reason, finding.Cause = "MissingKey", fmt.Sprintf("It needs the key %q, which %s %q does not have.", key, use.Kind, name)
		finding.Changes = []Change{f.change(use.Field, "Correct the key, or add it to the %s. The pod then starts by itself.", use.Kind)}
		return true
	}
	if isClusterPod(f.Pod) {
		finding.Cause = fmt.Sprintf("It needs %s %q, and the cluster has none in namespace %q.", use.Kind, name, f.Pod.Namespace)
		finding.Changes = []Change{f.change(use.Field, "Correct the name, or create the %s; the pod then starts by itself.", use.Kind)}
		return true
	}
	finding.Cause = fmt.Sprintf("It needs %s %q, and no current manifest has one in namespace %q.", use.Kind, name, f.Pod.Namespace)
	finding.Changes = []Change{f.change(use.Field,
		`Correct the name, or add the %s to the manifest folder; the pod then starts by itself. If it is there, "podherd get manifests" shows whether its file was refused.`, use.Kind)}
	return true
}

// sandbox explains a pod whose volumes or network are not set up.
func (f history) sandbox() Finding {
	admitted, failure := f.ofPod(lifecycle.MomentAdmitted), f.ofPod(lifecycle.MomentFailed, string(lifecycle.CreateSandbox))
	finding := Finding{Severity: Problem, Evidence: f.evidence(failure)}
	switch message := failure.Detail; {
	case failure.index <= admitted.index:
		finding.Reason, finding.Cause, finding.Evidence = "Starting", "podherd has been setting up its volumes and network"+f.since(admitted)+"; nothing has failed.", f.evidence(admitted)
		finding.Changes = []Change{advise(`If this lasts, look for a hostPath on a mount that does not answer, and run "podherd doctor".`)}
	case f.missingObject(&finding, message):
	case failure.Cause == "FailedMount":
		finding.Reason, finding.Cause = "FailedMount", "A volume cannot be set up."
		field, advice := "spec.volumes", "Correct the volume. podherd keeps trying."
		if match := volumeName().FindStringSubmatch(message); match != nil {
			finding.Cause = fmt.Sprintf("Volume %q cannot be set up.", match[1])
			if i := slices.IndexFunc(f.Pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == match[1] }); i >= 0 {
				field = fmt.Sprintf("spec.volumes[%d]", i)
				if host := f.Pod.Spec.Volumes[i].HostPath; host != nil && strings.Contains(message, "type check failed") {
					field, advice = field+".hostPath", fmt.Sprintf("Create %s on the node as that type, or correct the path or the type. podherd keeps trying.", host.Path)
				}
			}
		}
		switch {
		case strings.Contains(message, deadMount):
			advice = deadMountAdvice
		case strings.Contains(message, "registered CSI drivers"):
			finding.Cause = strings.TrimSuffix(finding.Cause, ".") + ": its CSI driver has not registered on this node."
			advice = "Install the driver, or see why its pod on this node does not run. The pod then starts by itself."
		case strings.Contains(message, "VolumeAttachment"):
			advice = "See the log of the driver's controller, and whether another node still uses the volume. podherd keeps trying."
		case strings.Contains(message, "CSI driver"):
			advice = "See the log of the driver's pod on this node. podherd keeps trying."
		}
		finding.Changes = []Change{f.change(field, "%s", advice)}
	case strings.Contains(message, "RuntimeClass"):
		finding.Reason, finding.Cause = "RuntimeMissing", "The runtime that it asks for is not on this node."
		finding.Changes = []Change{f.change("spec.runtimeClassName", "Install that runtime, or correct the handler of the class. podherd keeps trying.")}
	case failure.Cause == "NetworkNotReady": // only on a Node
		finding.Reason, finding.Cause = "NetworkNotReady", "The node has no pod network yet."
		finding.Changes = []Change{advise("Install the cluster's network add-on, or see why its pod on this node does not run. podherd keeps trying.")}
	case mentions(message, "no IP addresses available"):
		finding.Reason, finding.Cause = "NoAddressLeft", "The pod network has no address left."
		finding.Changes = []Change{advise("Stop a pod that is not needed, or give the agent a larger --pod-subnet (with --cni-conf-dir, a larger range there).")}
	default:
		finding.Reason, finding.Cause = "NetworkFailed", "Its sandbox (namespaces, network and cgroup) cannot be set up."
		finding.Changes = []Change{advise(`Run "podherd doctor" with the agent's flags: it checks the CNI plugins, their configuration and the kernel. podherd keeps trying.`)}
	}
	return finding
}

// image explains a pull that failed.
func (f history) image(c *v1.Container, waiting *v1.ContainerStateWaiting) Finding {
	finding := Finding{Severity: Problem, Reason: "ImagePullFailed", Container: c.Name, Evidence: []string{waiting.Message}}
	message := waiting.Message
	if failure := f.last(c.Name, anyRun, lifecycle.MomentFailed, string(lifecycle.Pull)); failure.ok {
		finding.Evidence = f.evidence(failure)
	}
	message = strings.ReplaceAll(message, c.Image, "") // its name may hold any word
	const offline = "or put an archive of the image in the agent's images folder"
	why, field, advice := "cannot be pulled", "image", "Check the image's name, "+offline+"."
	switch {
	case waiting.Reason == "ErrImageNeverPull":
		why, field, advice = "is not on the node, and its pull policy is Never", "imagePullPolicy", "Use IfNotPresent, "+offline+"."
	case waiting.Reason == "InvalidImageName":
		why, advice = "is not a valid name", "Correct the name."
	case mentions(message, "no match for platform", "and this node is"):
		why, advice = "is not built for this node's architecture", "Use a tag that is built for it."
	case mentions(message, "no space left"):
		why, advice = "does not fit on the disk", "Free space where containerd keeps its images."
	case mentions(message, `credential provider "`):
		why, advice = "needs a login, and the node's credential provider failed", "Make the provider work, or name a Secret in spec.imagePullSecrets."
	case mentions(message, "gave no login"):
		why, advice = "needs a login, and the node's credential helper failed", "Make the helper work for root and on the agent's PATH, or name a Secret in spec.imagePullSecrets."
	case mentions(message, "unauthorized", "forbidden", "access denied", "authorization failed"):
		why, advice = "was refused by its registry, which says the same of a private image and of one that does not exist", "Check the name. If the image is private, name a Secret with its credentials in spec.imagePullSecrets."
	case mentions(message, "too many requests"):
		why, advice = "was refused by its registry's rate limit", "Wait, log in through spec.imagePullSecrets, "+offline+"."
	case mentions(message, "x509", "HTTP response to HTTPS"):
		why, advice = "comes from a registry whose TLS this node does not trust", "Add the registry's certificate authority to the node, "+offline+"."
	case mentions(message, "dial tcp", "no such host", "i/o timeout"):
		why, advice = "comes from a registry that this node cannot reach", "Check the registry's name and the node's DNS, route and proxy, "+offline+"."
	case mentions(message, "not found"):
		why, advice = "is not in its registry", "Correct the name or the tag, or push the image. podherd keeps trying."
	}
	finding.Cause = fmt.Sprintf("The image of %s, %s, %s.", f.containerName(c), c.Image, why)
	finding.Changes = []Change{f.changeIn(c, field, "%s", advice)}
	return finding
}

// notCreated explains a container that podherd could not put together.
func (f history) notCreated(c *v1.Container, waiting *v1.ContainerStateWaiting) Finding {
	finding := Finding{Severity: Problem, Reason: "CannotCreate", Container: c.Name, Cause: sentence("%s cannot be created.", f.containerName(c)), Evidence: []string{waiting.Message}}
	field, advice := "", "Correct what the error names. podherd keeps trying."
	switch {
	case f.missingObject(&finding, waiting.Message):
		return finding
	case mentions(waiting.Message, deadMount):
		field, advice = "volumeMounts", deadMountAdvice
	case mentions(waiting.Message, "shim did not answer"):
		finding.Changes = []Change{advise("Look for a volume on a mount that does not answer. If there is none, delete the pod: podherd then kills its shim, and starts the pod anew.")}
		return finding
	case mentions(waiting.Message, "runAsNonRoot", "non-root"):
		field, advice = "securityContext", "Set runAsUser to a number other than 0, or remove runAsNonRoot."
	case mentions(waiting.Message, "no command specified"):
		field, advice = "command", "The image has no command of its own: give one."
	case mentions(waiting.Message, "volume", "subPath"):
		field = "volumeMounts"
	}
	finding.Changes = []Change{f.changeIn(c, field, "%s", advice)}
	return finding
}
