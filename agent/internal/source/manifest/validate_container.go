package manifest

import (
	_ "crypto/sha512"
	"fmt"
	"strings"

	"github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

func validateContainers(r *report, path string, spec *v1.PodSpec, volumes map[string]string) {
	if len(spec.Containers) == 0 {
		r.fail(path+".containers", "a pod needs at least one container")
	}
	names, appHostPorts := map[string]string{}, map[string]string{}
	for i, c := range podspec.Containers(spec) {
		isInit := i < len(spec.InitContainers)
		at, hostPorts := item(path+".containers", i-len(spec.InitContainers)), appHostPorts
		if isInit {
			at, hostPorts = item(path+".initContainers", i), map[string]string{}
		}
		r.podmanName(at+".name", c.Name, podmanContainerName)
		r.unique(names, at+".name", c.Name)
		validateImage(r, at+".image", c.Image)
		oneOf(r, at+".imagePullPolicy", &c.ImagePullPolicy, "Always", "IfNotPresent", "Never")
		oneOf(r, at+".terminationMessagePolicy", &c.TerminationMessagePolicy, "File", "FallbackToLogsOnError")
		validateArguments(r, at+".command", c.Command)
		validateArguments(r, at+".args", c.Args)
		validatePorts(r, at+".ports", c.Ports, hostPorts, spec.HostNetwork && !isInit)
		validateEnv(r, at, c)
		validateEnvFiles(r, at+".env", c, spec.Volumes)
		validateMounts(r, at+".volumeMounts", c, volumes)
		validateDevices(r, at+".volumeDevices", c, spec)
		validateResources(r, at+".resources", &c.Resources)
		validateRestarts(r, at, c)
		validateSecurity(r, at+".securityContext", c.SecurityContext, spec)
		validateProbesAndHooks(r, at, c, spec, isInit && !podspec.IsSidecar(c))
		warnOfLikelyMistakes(r, at, c, spec, isInit && !podspec.IsSidecar(c))
	}
}

func validateImage(r *report, path, image string) {
	if !r.require(path, image) {
		return
	}
	if strings.TrimSpace(image) != image {
		r.fail(path, "%q has white space around it", image)
	} else if len(image) > 1024 {
		r.fail(path, "is too long for an image name")
	} else if _, err := reference.ParseNormalizedNamed(image); err != nil {
		r.fail(path, "%q is not an image name such as nginx:1.27 or example.com/team/app:v2: %v", image, err)
	}
}

func validateArguments(r *report, path string, words []string) {
	for i, word := range words {
		if strings.Contains(word, "\x00") {
			r.fail(item(path, i), "cannot contain a NUL character")
		}
	}
}

func validatePorts(r *report, path string, ports []v1.ContainerPort, hostPorts map[string]string, onHost bool) {
	names := map[string]string{}
	for i, port := range ports {
		at := item(path, i)
		r.optionalName(at+".name", port.Name, portName)
		r.unique(names, at+".name", port.Name)
		between(r, at+".containerPort", port.ContainerPort, 1, 65535)
		oneOf(r, at+".protocol", &port.Protocol, "TCP", "UDP", "SCTP")
		if port.HostIP != "" {
			validateIP(r, at+".hostIP", port.HostIP)
			if strings.Contains(port.HostIP, ":") {
				r.fail(at+".hostIP", "not supported: pods have only IPv4")
			}
		}
		if port.HostPort == 0 {
			continue
		}
		between(r, at+".hostPort", port.HostPort, 1, 65535)
		r.unique(hostPorts, at+".hostPort", fmt.Sprintf("%s:%d/%s", port.HostIP, port.HostPort, port.Protocol))
		if onHost && port.HostPort != port.ContainerPort {
			r.fail(at+".hostPort", "must equal containerPort when hostNetwork is true")
		}
	}
}

func validateEnv(r *report, path string, c *v1.Container) {
	for i, env := range c.Env {
		at := item(path+".env", i)
		r.name(at+".name", env.Name, envName)
		if strings.Contains(env.Value, "\x00") {
			r.fail(at+".value", "cannot contain a NUL character")
		}
		if env.ValueFrom == nil {
			continue
		}
		if env.Value != "" {
			r.fail(at+".valueFrom", "cannot be used together with value; keep one")
		}
		validateEnvSource(r, at+".valueFrom", env.ValueFrom)
	}
	for i, from := range c.EnvFrom {
		at := item(path+".envFrom", i)
		r.optionalName(at+".prefix", from.Prefix, envName)
		exactlyOne(r, at, &from)
		if from.ConfigMapRef != nil {
			r.name(at+".configMapRef.name", from.ConfigMapRef.Name, dnsSubdomain)
		}
		if from.SecretRef != nil {
			r.name(at+".secretRef.name", from.SecretRef.Name, dnsSubdomain)
		}
	}
}

func validateEnvSource(r *report, path string, from *v1.EnvVarSource) {
	exactlyOne(r, path, from)
	validateFieldRef(r, path+".fieldRef", from.FieldRef,
		"spec.nodeName", "spec.serviceAccountName", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
	validateResourceRef(r, path+".resourceFieldRef", from.ResourceFieldRef)
	if ref := from.ConfigMapKeyRef; ref != nil {
		r.name(path+".configMapKeyRef.name", ref.Name, dnsSubdomain)
		r.name(path+".configMapKeyRef.key", ref.Key, dataKey)
	}
	if ref := from.SecretKeyRef; ref != nil {
		r.name(path+".secretKeyRef.name", ref.Name, dnsSubdomain)
		r.name(path+".secretKeyRef.key", ref.Key, dataKey)
	}
}

// validateFieldRef allows the pod's identity, one label or annotation, and more.
func validateFieldRef(r *report, path string, ref *v1.ObjectFieldSelector, more ...string) {
	if ref == nil {
		return
	}
	oneOf(r, path+".apiVersion", &ref.APIVersion, "v1")
	of, rest, _ := strings.Cut(ref.FieldPath, "['")
	if key, closed := strings.CutSuffix(rest, "']"); closed && (of == "metadata.labels" || of == "metadata.annotations") {
		r.name(path+".fieldPath", strings.ToLower(key), labelKey)
		return
	}
	always := []string{"metadata.name", "metadata.namespace", "metadata.uid", "metadata.labels['KEY']", "metadata.annotations['KEY']"}
	oneOf(r, path+".fieldPath", &ref.FieldPath, append(always, more...)...)
}

func validateResourceRef(r *report, path string, ref *v1.ResourceFieldSelector) {
	if ref == nil {
		return
	}
	if !strings.HasPrefix(ref.Resource, "limits.hugepages-") && !strings.HasPrefix(ref.Resource, "requests.hugepages-") {
		oneOf(r, path+".resource", &ref.Resource, "limits.cpu", "limits.memory", "limits.ephemeral-storage",
			"requests.cpu", "requests.memory", "requests.ephemeral-storage")
	}
	if ref.Divisor.Sign() < 0 {
		r.fail(path+".divisor", "cannot be negative")
	}
}

func validateRestarts(r *report, path string, c *v1.Container) {
	oneOf(r, path+".restartPolicy", c.RestartPolicy, "Always", "OnFailure", "Never")
	path += ".restartPolicyRules"
	if len(c.RestartPolicyRules) > 0 && c.RestartPolicy == nil {
		r.fail(path, "needs the container's own restartPolicy, for exits that match no rule")
	}
	atMost(r, path, len(c.RestartPolicyRules), 20, "rules")
	for i, rule := range c.RestartPolicyRules {
		at := item(path, i)
		oneOf(r, at+".action", &rule.Action, "Restart", "RestartAllContainers")
		if rule.ExitCodes == nil {
			r.fail(at+".exitCodes", "is required")
			continue
		}
		oneOf(r, at+".exitCodes.operator", &rule.ExitCodes.Operator, "In", "NotIn")
		atMost(r, at+".exitCodes.values", len(rule.ExitCodes.Values), 255, "values")
	}
}
