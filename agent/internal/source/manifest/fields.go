package manifest

import (
	"maps"
	"reflect"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/manifest/schema"
)

// support says what podherd does with a field. Unless the field is honoured,
// that also covers everything inside it.
type support struct {
	refuse   bool
	warn     bool   // a warning, not a note: the pod may depend on the field
	ownCheck bool   // another function reports the field, as the outcome depends on its value
	reason   string // empty if the field is honoured
}

func noEffect(why string) support { return support{reason: "has no effect: " + why} }
func refused(why string) support  { return support{refuse: true, reason: "not supported: " + why} }

var (
	honoured    = support{}
	notYet      = support{refuse: true, reason: "not supported yet"}
	noScheduler = noEffect("one node has no scheduler")
	noSELinux   = support{ownCheck: true, refuse: true, reason: "not supported: podherd sets no SELinux labels, so only a type that does not confine, spc_t or unconfined_t, is accepted"}
	notWindows  = noEffect("the node runs Linux")
	needsCloud  = refused("it needs a cloud provider")
	needsDRA    = refused("podherd has no dynamic resource allocation; ask for a device in resources.limits")
	needsDriver = refused("it needs a storage or device driver")
)

// fieldSupport has every field of every spec, at any depth, by Go type and name.
var fieldSupport = merged(coreFields, workloadFields)

func merged(tables ...map[string]support) map[string]support {
	all := map[string]support{}
	for _, table := range tables {
		maps.Copy(all, table)
	}
	return all
}

var coreFields = map[string]support{
	"PodSpec.containers":                    honoured,
	"PodSpec.initContainers":                honoured,
	"PodSpec.volumes":                       honoured,
	"PodSpec.restartPolicy":                 honoured,
	"PodSpec.terminationGracePeriodSeconds": honoured,
	"PodSpec.activeDeadlineSeconds":         honoured,
	"PodSpec.priority":                      honoured,
	"PodSpec.hostname":                      honoured,
	"PodSpec.os":                            honoured,
	"PodSpec.readinessGates":                honoured,
	"PodSpec.schedulerName":                 noScheduler,
	"PodSpec.preemptionPolicy":              noScheduler,
	"PodSpec.topologySpreadConstraints":     noScheduler,
	"PodSpec.schedulingGroup":               noScheduler,
	"PodSpec.tolerations":                   honoured,
	"PodSpec.serviceAccountName":            honoured,
	"PodSpec.automountServiceAccountToken":  honoured,
	"PodSpec.serviceAccount":                honoured,
	"PodSpec.enableServiceLinks":            honoured,
	"PodSpec.evictionResponders":            noEffect("nothing asks to evict a pod"),
	"PodSpec.dnsPolicy":                     honoured,
	"PodSpec.dnsConfig":                     honoured,
	"PodSpec.hostAliases":                   honoured,
	"PodSpec.subdomain":                     honoured,
	"PodSpec.setHostnameAsFQDN":             honoured,
	"PodSpec.hostnameOverride":              honoured,
	"PodSpec.hostNetwork":                   honoured,
	"PodSpec.hostPID":                       honoured,
	"PodSpec.hostIPC":                       honoured,
	"PodSpec.shareProcessNamespace":         honoured,
	"PodSpec.securityContext":               honoured,
	"PodSpec.imagePullSecrets":              honoured,
	"PodSpec.nodeName":                      honoured,
	"PodSpec.nodeSelector":                  honoured,
	"PodSpec.affinity":                      honoured,
	"PodSpec.priorityClassName":             honoured,
	"PodSpec.resources":                     honoured,
	"PodSpec.overhead":                      honoured,
	"PodSpec.runtimeClassName":              honoured,
	"PodSpec.ephemeralContainers":           noEffect(`they are left from a debugging session, and are not started; "podherd debug" starts one`),
	"PodSpec.hostUsers":                     refused("user namespaces are not supported"),
	"PodSpec.schedulingGates":               honoured,
	"PodSpec.resourceClaims":                needsDRA,

	"ServiceSpec.type":                          honoured,
	"ServiceSpec.selector":                      honoured,
	"ServiceSpec.ports":                         honoured,
	"ServiceSpec.clusterIP":                     honoured,
	"ServiceSpec.clusterIPs":                    honoured,
	"ServiceSpec.externalIPs":                   honoured,
	"ServiceSpec.externalName":                  honoured,
	"ServiceSpec.sessionAffinity":               honoured,
	"ServiceSpec.sessionAffinityConfig":         honoured,
	"ServiceSpec.loadBalancerSourceRanges":      honoured,
	"ServiceSpec.allocateLoadBalancerNodePorts": honoured,
	"ServiceSpec.publishNotReadyAddresses":      honoured,
	"ServiceSpec.externalTrafficPolicy":         honoured,
	"ServiceSpec.internalTrafficPolicy":         honoured,
	"ServiceSpec.ipFamilies":                    honoured,
	"ServiceSpec.ipFamilyPolicy":                honoured,
	"ServiceSpec.loadBalancerIP":                noEffect("a LoadBalancer's ports open on all of the node's addresses"),
	"ServiceSpec.loadBalancerClass":             noEffect("a LoadBalancer's ports open on all of the node's addresses"),
	"ServiceSpec.healthCheckNodePort":           noEffect("no load balancer has to choose among nodes"),
	"ServiceSpec.trafficDistribution":           noEffect("every endpoint is on this node"),

	"ServicePort.name":               honoured,
	"ServicePort.protocol":           honoured,
	"ServicePort.appProtocol":        honoured,
	"ServicePort.port":               honoured,
	"ServicePort.targetPort":         honoured,
	"ServicePort.nodePort":           honoured,
	"SessionAffinityConfig.clientIP": honoured,
	"ClientIPConfig.timeoutSeconds":  honoured,

	"LocalObjectReference.name":      honoured,
	"PodSchedulingGate.name":         honoured,
	"PodOS.name":                     honoured,
	"PodReadinessGate.conditionType": honoured,

	"PodSecurityContext.runAsUser":                honoured,
	"PodSecurityContext.runAsGroup":               honoured,
	"PodSecurityContext.runAsNonRoot":             honoured,
	"PodSecurityContext.supplementalGroups":       honoured,
	"PodSecurityContext.supplementalGroupsPolicy": honoured,
	"PodSecurityContext.fsGroup":                  honoured,
	"PodSecurityContext.fsGroupChangePolicy":      honoured,
	"PodSecurityContext.sysctls":                  honoured,
	"PodSecurityContext.seccompProfile":           honoured,
	"PodSecurityContext.appArmorProfile":          honoured,
	"PodSecurityContext.seLinuxOptions":           noSELinux,
	"PodSecurityContext.seLinuxChangePolicy":      noEffect("volumes get no SELinux labels"),
	"PodSecurityContext.windowsOptions":           notWindows,

	"SecurityContext.capabilities":             honoured,
	"SecurityContext.privileged":               honoured,
	"SecurityContext.runAsUser":                honoured,
	"SecurityContext.runAsGroup":               honoured,
	"SecurityContext.runAsNonRoot":             honoured,
	"SecurityContext.readOnlyRootFilesystem":   honoured,
	"SecurityContext.allowPrivilegeEscalation": honoured,
	"SecurityContext.seccompProfile":           honoured,
	"SecurityContext.appArmorProfile":          honoured,
	"SecurityContext.procMount":                refused("Unmasked needs a user namespace"),
	"SecurityContext.seLinuxOptions":           noSELinux,
	"SecurityContext.windowsOptions":           notWindows,

	"Capabilities.add":                 honoured,
	"Capabilities.drop":                honoured,
	"SeccompProfile.type":              honoured,
	"SeccompProfile.localhostProfile":  honoured,
	"AppArmorProfile.type":             honoured,
	"AppArmorProfile.localhostProfile": honoured,
	"Sysctl.name":                      honoured,
	"Sysctl.value":                     honoured,

	"ResourceRequirements.requests": honoured,
	"ResourceRequirements.limits":   honoured,
	"ResourceRequirements.claims":   needsDRA,

	"HostAlias.ip":             honoured,
	"HostAlias.hostnames":      honoured,
	"PodDNSConfig.nameservers": honoured,
	"PodDNSConfig.searches":    honoured,
	"PodDNSConfig.options":     honoured,
	"PodDNSConfigOption.name":  honoured,
	"PodDNSConfigOption.value": honoured,

	"Toleration.key":               honoured,
	"Toleration.operator":          honoured,
	"Toleration.value":             honoured,
	"Toleration.effect":            honoured,
	"Toleration.tolerationSeconds": noEffect("a taint only keeps a pod from starting, and evicts none"),

	"Affinity.nodeAffinity":    honoured,
	"Affinity.podAffinity":     honoured,
	"Affinity.podAntiAffinity": honoured,
	"NodeAffinity.requiredDuringSchedulingIgnoredDuringExecution":     honoured,
	"NodeAffinity.preferredDuringSchedulingIgnoredDuringExecution":    noScheduler,
	"PodAffinity.requiredDuringSchedulingIgnoredDuringExecution":      honoured,
	"PodAffinity.preferredDuringSchedulingIgnoredDuringExecution":     noScheduler,
	"PodAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution":  honoured,
	"PodAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution": noScheduler,

	"NodeSelector.nodeSelectorTerms":    honoured,
	"NodeSelectorTerm.matchExpressions": honoured,
	"NodeSelectorTerm.matchFields":      honoured,
	"NodeSelectorRequirement.key":       honoured,
	"NodeSelectorRequirement.operator":  honoured,
	"NodeSelectorRequirement.values":    honoured,
	"PodAffinityTerm.labelSelector":     honoured,
	"PodAffinityTerm.namespaces":        honoured,
	"PodAffinityTerm.namespaceSelector": honoured,
	"PodAffinityTerm.topologyKey":       honoured,
	"PodAffinityTerm.matchLabelKeys":    honoured,
	"PodAffinityTerm.mismatchLabelKeys": honoured,
	"LabelSelector.matchLabels":         honoured,
	"LabelSelector.matchExpressions":    honoured,
	"LabelSelectorRequirement.key":      honoured,
	"LabelSelectorRequirement.operator": honoured,
	"LabelSelectorRequirement.values":   honoured,

	"Container.name":                     honoured,
	"Container.image":                    honoured,
	"Container.imagePullPolicy":          honoured,
	"Container.command":                  honoured,
	"Container.args":                     honoured,
	"Container.workingDir":               honoured,
	"Container.env":                      honoured,
	"Container.ports":                    honoured,
	"Container.volumeMounts":             honoured,
	"Container.startupProbe":             honoured,
	"Container.readinessProbe":           honoured,
	"Container.livenessProbe":            honoured,
	"Container.lifecycle":                honoured,
	"Container.restartPolicy":            honoured,
	"Container.restartPolicyRules":       honoured,
	"Container.terminationMessagePath":   honoured,
	"Container.terminationMessagePolicy": honoured,
	"Container.resizePolicy":             noEffect("an edit replaces the pod, and never resizes it"),
	"Container.envFrom":                  honoured,
	"Container.resources":                honoured,
	"Container.securityContext":          honoured,
	"Container.stdin":                    honoured,
	"Container.stdinOnce":                honoured,
	"Container.tty":                      honoured,
	"Container.volumeDevices":            honoured,

	"VolumeDevice.name":       honoured,
	"VolumeDevice.devicePath": honoured,

	"EnvVar.name":      honoured,
	"EnvVar.value":     honoured,
	"EnvVar.valueFrom": honoured,

	"ContainerPort.name":          honoured,
	"ContainerPort.containerPort": honoured,
	"ContainerPort.protocol":      honoured,
	"ContainerPort.hostPort":      honoured,
	"ContainerPort.hostIP":        honoured,

	"ContainerRestartRule.action":              honoured,
	"ContainerRestartRule.exitCodes":           honoured,
	"ContainerRestartRuleOnExitCodes.operator": honoured,
	"ContainerRestartRuleOnExitCodes.values":   honoured,

	"VolumeMount.name":              honoured,
	"VolumeMount.mountPath":         honoured,
	"VolumeMount.readOnly":          honoured,
	"VolumeMount.subPath":           honoured,
	"VolumeMount.subPathExpr":       honoured,
	"VolumeMount.mountPropagation":  honoured,
	"VolumeMount.recursiveReadOnly": honoured,
	"VolumeMount.bindMountOptions":  honoured,

	"Probe.exec":                          honoured,
	"Probe.httpGet":                       honoured,
	"Probe.tcpSocket":                     honoured,
	"Probe.grpc":                          honoured,
	"Probe.initialDelaySeconds":           honoured,
	"Probe.timeoutSeconds":                honoured,
	"Probe.periodSeconds":                 honoured,
	"Probe.successThreshold":              honoured,
	"Probe.failureThreshold":              honoured,
	"Probe.terminationGracePeriodSeconds": honoured,

	"Lifecycle.postStart":        honoured,
	"Lifecycle.preStop":          honoured,
	"Lifecycle.stopSignal":       honoured,
	"LifecycleHandler.exec":      honoured,
	"LifecycleHandler.httpGet":   honoured,
	"LifecycleHandler.tcpSocket": honoured,
	"LifecycleHandler.sleep":     honoured,

	"ExecAction.command":        honoured,
	"SleepAction.seconds":       honoured,
	"TCPSocketAction.host":      honoured,
	"TCPSocketAction.port":      honoured,
	"HTTPGetAction.scheme":      honoured,
	"HTTPGetAction.host":        honoured,
	"HTTPGetAction.port":        honoured,
	"HTTPGetAction.path":        honoured,
	"HTTPGetAction.httpHeaders": honoured,
	"HTTPGetAction.protocol":    honoured,
	"HTTPHeader.name":           honoured,
	"HTTPHeader.value":          honoured,
	"GRPCAction.port":           honoured,
	"GRPCAction.service":        honoured,
	"GRPCAction.mode":           honoured,

	"Volume.name":                  honoured,
	"Volume.emptyDir":              honoured,
	"Volume.hostPath":              honoured,
	"Volume.configMap":             honoured,
	"Volume.secret":                honoured,
	"Volume.downwardAPI":           honoured,
	"Volume.projected":             honoured,
	"Volume.persistentVolumeClaim": honoured,
	"Volume.ephemeral":             honoured,
	"Volume.nfs":                   honoured,
	"Volume.image":                 honoured,
	"Volume.gitRepo":               refused("Kubernetes has retired it; clone into an emptyDir from an init container"),
	"Volume.awsElasticBlockStore":  needsCloud,
	"Volume.azureDisk":             needsCloud,
	"Volume.azureFile":             needsCloud,
	"Volume.cinder":                needsCloud,
	"Volume.gcePersistentDisk":     needsCloud,
	"Volume.photonPersistentDisk":  needsCloud,
	"Volume.vsphereVolume":         needsCloud,
	"Volume.cephfs":                needsDriver,
	"Volume.csi":                   refused("it needs a storage or device driver, and CSI drivers serve only the pods of a cluster"),
	"Volume.fc":                    needsDriver,
	"Volume.flexVolume":            needsDriver,
	"Volume.flocker":               needsDriver,
	"Volume.glusterfs":             needsDriver,
	"Volume.iscsi":                 needsDriver,
	"Volume.portworxVolume":        needsDriver,
	"Volume.quobyte":               needsDriver,
	"Volume.rbd":                   needsDriver,
	"Volume.scaleIO":               needsDriver,
	"Volume.storageos":             needsDriver,

	"EmptyDirVolumeSource.medium":    honoured,
	"EmptyDirVolumeSource.sizeLimit": honoured,
	"EmptyDirVolumeSource.mode":      honoured,
	"HostPathVolumeSource.path":      honoured,
	"HostPathVolumeSource.type":      honoured,

	"EnvVarSource.fieldRef":               honoured,
	"EnvVarSource.resourceFieldRef":       honoured,
	"EnvVarSource.configMapKeyRef":        honoured,
	"EnvVarSource.secretKeyRef":           honoured,
	"EnvVarSource.fileKeyRef":             honoured,
	"EnvFromSource.prefix":                honoured,
	"EnvFromSource.configMapRef":          honoured,
	"EnvFromSource.secretRef":             honoured,
	"ConfigMapEnvSource.name":             honoured,
	"ConfigMapEnvSource.optional":         honoured,
	"SecretEnvSource.name":                honoured,
	"SecretEnvSource.optional":            honoured,
	"ConfigMapKeySelector.name":           honoured,
	"ConfigMapKeySelector.key":            honoured,
	"ConfigMapKeySelector.optional":       honoured,
	"SecretKeySelector.name":              honoured,
	"SecretKeySelector.key":               honoured,
	"SecretKeySelector.optional":          honoured,
	"FileKeySelector.volumeName":          honoured,
	"FileKeySelector.path":                honoured,
	"FileKeySelector.key":                 honoured,
	"FileKeySelector.optional":            honoured,
	"ObjectFieldSelector.apiVersion":      honoured,
	"ObjectFieldSelector.fieldPath":       honoured,
	"ResourceFieldSelector.containerName": honoured,
	"ResourceFieldSelector.resource":      honoured,
	"ResourceFieldSelector.divisor":       honoured,

	"ConfigMapVolumeSource.name":             honoured,
	"ConfigMapVolumeSource.items":            honoured,
	"ConfigMapVolumeSource.defaultMode":      honoured,
	"ConfigMapVolumeSource.defaultUser":      honoured,
	"ConfigMapVolumeSource.optional":         honoured,
	"SecretVolumeSource.secretName":          honoured,
	"SecretVolumeSource.items":               honoured,
	"SecretVolumeSource.defaultMode":         honoured,
	"SecretVolumeSource.defaultUser":         honoured,
	"SecretVolumeSource.optional":            honoured,
	"DownwardAPIVolumeSource.items":          honoured,
	"DownwardAPIVolumeSource.defaultMode":    honoured,
	"DownwardAPIVolumeSource.defaultUser":    honoured,
	"ProjectedVolumeSource.sources":          honoured,
	"ProjectedVolumeSource.defaultMode":      honoured,
	"ProjectedVolumeSource.defaultUser":      honoured,
	"KeyToPath.key":                          honoured,
	"KeyToPath.path":                         honoured,
	"KeyToPath.mode":                         honoured,
	"KeyToPath.user":                         honoured,
	"DownwardAPIVolumeFile.path":             honoured,
	"DownwardAPIVolumeFile.fieldRef":         honoured,
	"DownwardAPIVolumeFile.resourceFieldRef": honoured,
	"DownwardAPIVolumeFile.mode":             honoured,
	"DownwardAPIVolumeFile.user":             honoured,
	"ConfigMapProjection.name":               honoured,
	"ConfigMapProjection.items":              honoured,
	"ConfigMapProjection.optional":           honoured,
	"SecretProjection.name":                  honoured,
	"SecretProjection.items":                 honoured,
	"SecretProjection.optional":              honoured,
	"DownwardAPIProjection.items":            honoured,
	"VolumeProjection.configMap":             honoured,
	"VolumeProjection.secret":                honoured,
	"VolumeProjection.downwardAPI":           honoured,
	"VolumeProjection.serviceAccountToken":   honoured,
	"VolumeProjection.clusterTrustBundle":    refused("only a cluster has trust bundles; put the certificates in a ConfigMap"),
	"VolumeProjection.podCertificate":        refused("only a cluster has a signer; put the certificate in a Secret"),

	"ServiceAccountTokenProjection.audience":          honoured,
	"ServiceAccountTokenProjection.expirationSeconds": honoured,
	"ServiceAccountTokenProjection.path":              honoured,
	"ServiceAccountTokenProjection.user":              honoured,

	"PersistentVolumeClaimVolumeSource.claimName": honoured,
	"PersistentVolumeClaimVolumeSource.readOnly":  honoured,
	"NFSVolumeSource.server":                      honoured,
	"NFSVolumeSource.path":                        honoured,
	"NFSVolumeSource.readOnly":                    honoured,
	"ImageVolumeSource.reference":                 honoured,
	"ImageVolumeSource.pullPolicy":                honoured,
	"EphemeralVolumeSource.volumeClaimTemplate":   noEffect("the volume is a folder on the node's disk that goes with the pod, with no claim and no size limit"),
}

// checkPodFields reports each field of a canonical spec that is set and not honoured.
func checkPodFields(r *report, path string, spec *v1.PodSpec) {
	checkFields(r, path, reflect.ValueOf(spec))
	if len(spec.ReadinessGates) > 0 {
		r.warn(path+".readinessGates", "the pod will not become Ready until these conditions are set with kubectl patch --subresource=status")
	}
}

func checkFields(r *report, path string, v reflect.Value) {
	v = reflect.Indirect(v)
	if v.Kind() == reflect.Slice {
		for i := range v.Len() {
			checkFields(r, item(path, i), v.Index(i))
		}
	}
	for _, f := range schema.Fields(v.Type()) {
		field := v.FieldByIndex(f.Index)
		if field.IsZero() {
			continue
		}
		at := path + "." + f.Name
		switch entry, listed := fieldSupport[f.ID]; {
		case !listed:
			r.fail(at, "%s", notYet.reason)
		case entry == honoured:
			checkFields(r, at, field)
		case entry.ownCheck:
		case entry.refuse:
			r.fail(at, "%s", entry.reason)
		case entry.warn:
			r.warn(at, "%s", entry.reason)
		default:
			r.note(at, "%s", entry.reason)
		}
	}
}
