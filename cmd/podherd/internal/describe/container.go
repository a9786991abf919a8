package describe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

func containers(s sheet, specs []v1.Container, statuses []v1.ContainerStatus) {
	for i := range specs {
		var status *v1.ContainerStatus
		if at := slices.IndexFunc(statuses, func(st v1.ContainerStatus) bool { return st.Name == specs[i].Name }); at >= 0 {
			status = &statuses[at]
		}
		container(s.section(specs[i].Name), &specs[i], status)
	}
}

func container(s sheet, c *v1.Container, status *v1.ContainerStatus) {
	if status != nil {
		s.optional("Container ID", status.ContainerID)
	}
	s.field("Image", c.Image)
	if status != nil {
		s.optional("Image ID", status.ImageID)
	}
	ports(s, c.Ports)
	s.optional("Restart Policy", text(c.RestartPolicy))
	s.block("Command", c.Command)
	s.block("Args", c.Args)
	s.optional("Working Dir", c.WorkingDir)
	if status != nil {
		state(s, "State", status.State)
		state(s, "Last State", status.LastTerminationState)
		s.field("Ready", title(status.Ready))
		s.field("Restart Count", fmt.Sprint(status.RestartCount))
	}
	resources(s, &c.Resources)
	s.optional("Liveness", probe(c.LivenessProbe))
	s.optional("Readiness", probe(c.ReadinessProbe))
	s.optional("Startup", probe(c.StartupProbe))
	if c.Lifecycle != nil {
		s.optional("Post Start", hook(c.Lifecycle.PostStart))
		s.optional("Pre Stop", hook(c.Lifecycle.PreStop))
		s.optional("Stop Signal", text(c.Lifecycle.StopSignal))
	}
	environment(s, c)
	if len(c.VolumeMounts) == 0 {
		s.field("Mounts")
	}
	s.block("Mounts", each(c.VolumeMounts, mount))
	s.block("Devices", each(c.VolumeDevices, func(d v1.VolumeDevice) string { return d.DevicePath + " from " + d.Name }))
}

func ports(s sheet, ports []v1.ContainerPort) {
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
		s.field(name, cmp.Or(strings.Join(items, ", "), none))
	}
	list("Port", inside)
	list("Host Port", outside)
}

func state(s sheet, name string, state v1.ContainerState) {
	detail := s.inner()
	switch ended := state.Terminated; {
	case state.Running != nil:
		s.field(name, "Running")
		detail.time("Started", &state.Running.StartedAt)
	case state.Waiting != nil:
		s.field(name, "Waiting")
		detail.optional("Reason", state.Waiting.Reason)
		detail.optional("Message", state.Waiting.Message)
	case ended != nil:
		s.field(name, "Terminated")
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

func resources(s sheet, r *v1.ResourceRequirements) {
	list := func(name string, amounts v1.ResourceList) {
		if len(amounts) == 0 {
			return
		}
		under := s.section(name)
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
		action = strings.TrimSpace(fmt.Sprintf("grpc <pod>:%d %s", p.GRPC.Port, text(p.GRPC.Service)))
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

func environment(s sheet, c *v1.Container) {
	if len(c.EnvFrom) > 0 {
		table := s.section("Environment Variables from")
		for _, from := range c.EnvFrom {
			prefix := ""
			if from.Prefix != "" {
				prefix = " with prefix '" + from.Prefix + "'"
			}
			if ref := from.ConfigMapRef; ref != nil {
				table.row(ref.Name, "ConfigMap"+prefix, "Optional: "+isSet(ref.Optional))
			} else if ref := from.SecretRef; ref != nil {
				table.row(ref.Name, "Secret"+prefix, "Optional: "+isSet(ref.Optional))
			}
		}
	}
	if len(c.Env) == 0 {
		s.field("Environment")
		return
	}
	under := s.section("Environment")
	for _, variable := range c.Env {
		under.field(variable.Name, value(variable))
	}
}

func value(variable v1.EnvVar) string {
	key := func(key, kind, name string, optional *bool) string {
		return fmt.Sprintf("<set to the key '%s' in %s '%s'>  Optional: %s", key, kind, name, isSet(optional))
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
