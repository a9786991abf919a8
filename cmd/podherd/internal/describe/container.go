package describe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

func allContainers(w writer, spec *v1.PodSpec, status *v1.PodStatus) {
	if len(spec.InitContainers) > 0 {
		containers(w.section("Init Containers"), spec.InitContainers, status.InitContainerStatuses)
	}
	containers(w.section("Containers"), spec.Containers, status.ContainerStatuses)
}

func containers(w writer, specs []v1.Container, statuses []v1.ContainerStatus) {
	for i := range specs {
		var status *v1.ContainerStatus
		if at := slices.IndexFunc(statuses, func(st v1.ContainerStatus) bool { return st.Name == specs[i].Name }); at >= 0 {
			status = &statuses[at]
		}
		container(w.section(specs[i].Name), &specs[i], status)
	}
}

func container(w writer, c *v1.Container, status *v1.ContainerStatus) {
	if status != nil {
		w.optional("Container ID", status.ContainerID)
	}
	w.field("Image", c.Image)
	if status != nil {
		w.optional("Image ID", status.ImageID)
	}
	ports(w, c.Ports)
	w.optional("Restart Policy", valueOf(c.RestartPolicy))
	w.block("Command", c.Command)
	w.block("Args", c.Args)
	w.optional("Working Dir", c.WorkingDir)
	if status != nil {
		state(w, "State", status.State)
		state(w, "Last State", status.LastTerminationState)
		w.field("Ready", trueOrFalse(status.Ready))
		w.field("Restart Count", fmt.Sprint(status.RestartCount))
	}
	resources(w, &c.Resources)
	w.optional("Liveness", probe(c.LivenessProbe))
	w.optional("Readiness", probe(c.ReadinessProbe))
	w.optional("Startup", probe(c.StartupProbe))
	if c.Lifecycle != nil {
		w.optional("Post Start", hook(c.Lifecycle.PostStart))
		w.optional("Pre Stop", hook(c.Lifecycle.PreStop))
		w.optional("Stop Signal", valueOf(c.Lifecycle.StopSignal))
	}
	environment(w, c)
	if len(c.VolumeMounts) == 0 {
		w.field("Mounts")
	}
	w.block("Mounts", each(c.VolumeMounts, mount))
	w.block("Devices", each(c.VolumeDevices, func(d v1.VolumeDevice) string { return d.DevicePath + " from " + d.Name }))
}

func ports(w writer, ports []v1.ContainerPort) {
	var inside, outside []string
	for _, p := range ports {
		protocol := "/" + string(cmp.Or(p.Protocol, v1.ProtocolTCP))
		inside = append(inside, fmt.Sprint(p.ContainerPort)+protocol)
		if p.Name != "" {
			inside[len(inside)-1] += " (" + p.Name + ")"
		}
		if p.HostPort != 0 {
			address := strings.TrimPrefix(fmt.Sprintf("%s:%d", p.HostIP, p.HostPort), ":")
			outside = append(outside, fmt.Sprintf("%s%s -> %d", address, protocol, p.ContainerPort))
		}
	}
	list := func(name string, items []string) {
		if len(items) > 1 {
			name += "s"
		}
		w.field(name, cmp.Or(strings.Join(items, ", "), none))
	}
	list("Port", inside)
	list("Host Port", outside)
}

func state(w writer, name string, state v1.ContainerState) {
	detail := w.indented()
	switch ended := state.Terminated; {
	case state.Running != nil:
		w.field(name, "Running")
		detail.time("Started", &state.Running.StartedAt)
	case state.Waiting != nil:
		w.field(name, "Waiting")
		detail.optional("Reason", state.Waiting.Reason)
		detail.optional("Message", state.Waiting.Message)
	case ended != nil:
		w.field(name, "Terminated")
		detail.optional("Reason", ended.Reason)
		detail.optional("Message", ended.Message)
		detail.field("Exit Code", fmt.Sprint(ended.ExitCode))
		if ended.Signal != 0 {
			detail.field("Signal", fmt.Sprint(ended.Signal))
		}
		detail.time("Started", &ended.StartedAt)
		detail.time("Finished", &ended.FinishedAt)
	}
}

func resources(w writer, r *v1.ResourceRequirements) {
	list := func(name string, amounts v1.ResourceList) {
		if len(amounts) == 0 {
			return
		}
		under := w.section(name)
		for _, resource := range slices.Sorted(maps.Keys(amounts)) {
			under.field(string(resource), new(amounts[resource]).String())
		}
	}
	list("Limits", r.Limits)
	list("Requests", r.Requests)
}

func probe(p *v1.Probe) string {
	if p == nil {
		return ""
	}
	action := hook(&v1.LifecycleHandler{Exec: p.Exec, HTTPGet: p.HTTPGet, TCPSocket: p.TCPSocket})
	if p.GRPC != nil {
		action = strings.TrimSpace(fmt.Sprintf("grpc <pod>:%d %s", p.GRPC.Port, valueOf(p.GRPC.Service)))
	}
	return fmt.Sprintf("%s delay=%ds timeout=%ds period=%ds #success=%d #failure=%d",
		action, p.InitialDelaySeconds, p.TimeoutSeconds, p.PeriodSeconds, p.SuccessThreshold, p.FailureThreshold)
}

func hook(h *v1.LifecycleHandler) string {
	switch {
	case h == nil:
		return ""
	case h.Exec != nil:
		return fmt.Sprintf("exec %v", h.Exec.Command)
	case h.HTTPGet != nil:
		get := h.HTTPGet
		return fmt.Sprintf("http-get %s://%s:%s/%s", strings.ToLower(string(cmp.Or(get.Scheme, v1.URISchemeHTTP))),
			get.Host, get.Port.String(), strings.TrimPrefix(get.Path, "/"))
	case h.TCPSocket != nil:
		return "tcp-socket " + h.TCPSocket.Host + ":" + h.TCPSocket.Port.String()
	case h.Sleep != nil:
		return fmt.Sprintf("sleep %ds", h.Sleep.Seconds)
	}
	return "unknown"
}

func environment(w writer, c *v1.Container) {
	if len(c.EnvFrom) > 0 {
		table := w.section("Environment Variables from")
		for _, from := range c.EnvFrom {
			prefix := ""
			if from.Prefix != "" {
				prefix = " with prefix '" + from.Prefix + "'"
			}
			if ref := from.ConfigMapRef; ref != nil {
				table.row(ref.Name, "ConfigMap"+prefix, "Optional: "+orFalse(ref.Optional))
			} else if ref := from.SecretRef; ref != nil {
				table.row(ref.Name, "Secret"+prefix, "Optional: "+orFalse(ref.Optional))
			}
		}
	}
	if len(c.Env) == 0 {
		w.field("Environment")
		return
	}
	under := w.section("Environment")
	for _, variable := range c.Env {
		under.field(variable.Name, envValue(variable))
	}
}

func envValue(variable v1.EnvVar) string {
	key := func(key, kind, name string, optional *bool) string {
		return fmt.Sprintf("<set to the key '%s' in %s '%s'>  Optional: %s", key, kind, name, orFalse(optional))
	}
	switch from := variable.ValueFrom; {
	case from == nil:
	case from.FieldRef != nil:
		return "<set to " + from.FieldRef.FieldPath + ">"
	case from.ResourceFieldRef != nil:
		return "<set to " + from.ResourceFieldRef.Resource + ">"
	case from.ConfigMapKeyRef != nil:
		return key(from.ConfigMapKeyRef.Key, "config map", from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional)
	case from.SecretKeyRef != nil:
		return key(from.SecretKeyRef.Key, "secret", from.SecretKeyRef.Name, from.SecretKeyRef.Optional)
	case from.FileKeyRef != nil:
		return key(from.FileKeyRef.Key, "file", from.FileKeyRef.VolumeName+"/"+from.FileKeyRef.Path, from.FileKeyRef.Optional)
	}
	return variable.Value
}

func mount(m v1.VolumeMount) string {
	options := "rw"
	if m.ReadOnly {
		options = "ro"
	}
	if path := cmp.Or(m.SubPath, m.SubPathExpr); path != "" {
		options += fmt.Sprintf(",path=%q", path)
	}
	return fmt.Sprintf("%s from %s (%s)", m.MountPath, m.Name, options)
}
