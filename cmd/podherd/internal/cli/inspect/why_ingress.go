package inspect

import (
	"cmp"
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	networking "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/why"
	"podherd/internal/ingressspec"
)

// diagnoseIngress explains one Ingress and the Services that it leads to.
func diagnoseIngress(ctx context.Context, c *client.Client, ref cli.Ref) (why.Report, error) {
	ingress, err := cli.Get[networking.Ingress](ctx, c, ref)
	if err != nil {
		return why.Report{}, err
	}
	state, err := aroundIngresses(ctx, c)
	if err == nil {
		state, err = withIngress(ctx, c, state, ingress)
	}
	if err != nil {
		return why.Report{}, err
	}
	var parts []why.Report
	told := map[string]bool{}
	for _, route := range ingressspec.Routes(&ingress.Spec) {
		if route.Service == nil || told[route.Service.Name] || state.Service(route.Service.Name) == nil {
			continue
		}
		part, err := diagnoseService(ctx, c, cli.Ref{Kind: kind.Service, Namespace: ref.Namespace, Name: route.Service.Name})
		if err != nil {
			return why.Report{}, err
		}
		told[route.Service.Name], parts = true, append(parts, part)
	}
	return why.Ingress(state, parts, time.Now()), nil
}

// diagnoseIngresses explains those of one namespace, or with "" all.
func diagnoseIngresses(ctx context.Context, c *client.Client, namespace string) (all []why.Diagnosed, err error) {
	ingresses, err := client.List[*networking.Ingress](ctx, c, client.Query{Kind: kind.Ingress, Namespace: namespace})
	if apierrors.IsNotFound(err) { // an agent of an earlier release
		return nil, nil
	} else if err != nil || len(ingresses) == 0 {
		return nil, err
	}
	shared, err := aroundIngresses(ctx, c)
	if err != nil {
		return nil, err
	}
	for _, ingress := range ingresses {
		state, err := withIngress(ctx, c, shared, ingress)
		if err != nil {
			return nil, err
		}
		all = append(all, why.Diagnosed{Report: why.Ingress(state, nil, time.Now()), Namespace: ingress.Namespace})
	}
	return all, nil
}

// aroundIngresses fetches what is the same for every Ingress.
func aroundIngresses(ctx context.Context, c *client.Client) (state why.IngressState, err error) {
	var errs [4]error
	state.Classes, errs[0] = client.List[*networking.IngressClass](ctx, c, client.Query{Kind: kind.IngressClass})
	state.Services, errs[1] = client.List[*v1.Service](ctx, c, client.Query{Kind: kind.Service})
	state.Slices, errs[2] = client.List[*discovery.EndpointSlice](ctx, c, client.Query{Kind: kind.EndpointSlice})
	state.Watchers, errs[3] = c.IngressWatchers(ctx)
	return state, cmp.Or(errs[:]...)
}

func withIngress(ctx context.Context, c *client.Client, state why.IngressState, ingress *networking.Ingress) (_ why.IngressState, err error) {
	state.Ingress, state.Secrets = ingress, map[string]why.TLSSecret{}
	if state.Source, err = sourceOf(ctx, c, kind.Ingress, ingress); err != nil {
		return state, err
	}
	for _, tls := range ingress.Spec.TLS {
		if tls.SecretName == "" {
			continue
		}
		var secret why.TLSSecret
		if secret.Secret, err = cli.Get[v1.Secret](ctx, c, cli.Ref{Kind: kind.Secret, Namespace: ingress.Namespace, Name: tls.SecretName}); err == nil {
			secret.Source, err = sourceOf(ctx, c, kind.Secret, secret.Secret)
			state.Secrets[tls.SecretName] = secret
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return state, err
		}
	}
	return state, nil
}
