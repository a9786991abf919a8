package doctor

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/agent"
	"podherd/cmd/podherd/internal/client"
	"podherd/internal/apitypes"
)

// inspectLink prefers the running agent's word, which covers the credential that it really uses.
func inspectLink(ctx context.Context, cfg agent.Config) (agent.Link, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if link, err := client.New(cfg.Socket).Link(ctx, true); err == nil || apierrors.IsNotFound(err) { // an earlier release is no Node
		return *link, nil
	}
	link, err := agent.CheckLink(ctx, cfg)
	if errors.Is(err, fs.ErrPermission) && cfg.Kubeconfig == "" { // the check of root says so
		return link, nil
	}
	link.Problems = slices.DeleteFunc(link.Problems, func(p apitypes.LinkProblem) bool { return p.Reason == "NodeNotRegistered" }) // an agent registers it
	return link, err
}

func (m machine) joined() bool { return m.link.Server != "" }

// checkLink finds nothing on a machine that is no Node.
func checkLink(m machine) (findings []Finding) {
	if m.linkErr != nil {
		return []Finding{fail("the agent cannot start: %v", m.linkErr)}
	} else if !m.joined() {
		return nil
	}
	link := m.link
	for _, p := range link.Problems {
		if p.Broken {
			findings = append(findings, fail("%s", p.Cause).fix("%s", p.Fix))
		} else {
			findings = append(findings, warn("%s", p.Cause).fix("%s", p.Fix))
		}
	}
	if len(findings) == 0 {
		findings = append(findings, ok("%s answers Node %s, and the two clocks agree", link.Server, link.NodeName))
	}
	if link.Expires.After(time.Now()) {
		findings = append(findings, ok("the node's certificate is valid until %s", link.Expires.UTC().Format(time.RFC3339)))
	}
	if len(link.NoEffect) > 0 {
		findings = append(findings, warn("these settings of the cluster's kubelet-config have no effect: %s", list(link.NoEffect)).
			fix("if one matters, look for a flag in podherd agent --help"))
	}
	return findings
}
