package join

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/internal/apiserver"
	"podherd/internal/apitypes"
)

const (
	checkTimeout = 5 * time.Second
	// A cluster backdates certificates by maxClockError. Less than that already makes times in statuses and logs misleading.
	notableClockError, maxClockError = 30 * time.Second, 5 * time.Minute

	reasonWrongName = "WrongNodeName"
	reasonClockOff  = "ClockOff"
	reasonFailing   = "APIServerFailing"
	setClock        = `set the clock that is wrong, as with "timedatectl set-ntp true"`
)

type problem = apitypes.LinkProblem

// Describe does not ask the cluster.
func (l *Link) Describe() apitypes.Link {
	link := apitypes.Link{NodeName: l.Membership.NodeName, Server: l.Membership.Server, Kubeconfig: l.Membership.Kubeconfig}
	link.NoEffect = l.Membership.UnusedSettings()
	if c := l.credential.Load().certificate; c != nil {
		link.Expires = c.NotAfter
	}
	return link
}

// Check asks the cluster, and lists what is wrong.
func (l *Link) Check(ctx context.Context) (problems []problem) {
	if p := l.cutOff.Load(); p != nil {
		return []problem{*p}
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	expiry, access := l.checkExpiry(time.Now()), l.checkAccess(ctx)
	if expiry != nil && expiry.Broken && access != nil && access.Reason == "CredentialRefused" {
		access = nil
	}
	if link := l.Client.Link(); access != nil && !link.Up() && !link.LastSuccess.IsZero() {
		access.Cause += fmt.Sprintf("; the last request that worked was %v ago", time.Since(link.LastSuccess).Round(time.Second))
	}
	for _, p := range []*problem{checkClock(l.Client.ClockAhead()), expiry, access, l.checkFiles(), l.serving.check()} {
		if p != nil {
			problems = append(problems, *p)
		}
	}
	return problems
}

func (l *Link) checkAccess(ctx context.Context) *problem {
	if p := l.checkUser(ctx); p != nil {
		return p
	}
	name := l.Membership.NodeName
	switch _, err := l.Client.Nodes().Get(ctx, name); {
	case apierrors.IsNotFound(err):
		return &problem{
			Reason: "NodeNotRegistered", Broken: true, Cause: fmt.Sprintf("the cluster has no Node %q", name),
			Fix: `if it was deleted, run "podherd leave", or restart the agent to register it again; otherwise the agent's log says why`,
		}
	case errors.Is(err, context.DeadlineExceeded): // it has just answered what needs no storage
		return &problem{
			Reason: reasonFailing, Broken: true, Cause: fmt.Sprintf("the API server at %s answers, but has not read the Node in time", l.Membership.Server),
			Fix: "see its log, and whether its etcd runs",
		}
	case err != nil:
		return explain(l.Membership.Server, err)
	}
	return nil
}

func (l *Link) checkUser(ctx context.Context) *problem {
	review, err := l.Client.SelfReviews().Create(ctx, &authenticationv1.SelfSubjectReview{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) { // the cluster does not say
		return nil
	} else if err != nil {
		return explain(l.Membership.Server, err)
	} else if owner := nodeOf(review.Status.UserInfo.Username); owner != "" && owner != l.Membership.NodeName {
		return wrongName(owner, l.Membership.NodeName)
	}
	return nil
}

func wrongName(owner, name string) *problem {
	return &problem{
		Reason: reasonWrongName, Broken: true, Cause: fmt.Sprintf("the credential is that of Node %q, but this node is named %q", owner, name),
		Fix: fmt.Sprintf("start the agent with --node-name %s, or give it this node's credential", owner),
	}
}

func (l *Link) checkExpiry(now time.Time) *problem {
	c := l.credential.Load().certificate
	if c == nil {
		return nil
	}
	end := c.NotAfter.UTC().Format(time.RFC3339)
	if now.After(c.NotAfter) {
		fix := `run "podherd join" with a new token, which restarts no pod`
		if l.Membership.Kubeconfig != "" {
			fix = "put a new one in " + l.Membership.Kubeconfig
		}
		return &problem{Reason: "CredentialExpired", Broken: true, Cause: "the node's certificate expired at " + end, Fix: fix}
	}
	p := &problem{Reason: "CredentialExpiring", Cause: "the node's certificate expires at " + end + ", and has not been renewed", Fix: `see "kubectl get csr" and the agent's log`}
	if err := l.unrenewed.Load(); err != nil {
		p.Cause += ": " + (*err).Error()
	} else if c.NotAfter.Sub(now) > c.NotAfter.Sub(c.NotBefore)/12 {
		return nil
	}
	return p
}

func checkClock(ahead time.Duration) *problem {
	if ahead.Abs() < notableClockError {
		return nil
	}
	direction := "ahead of"
	if ahead < 0 {
		direction = "behind"
	}
	return &problem{
		Reason: reasonClockOff, Broken: ahead.Abs() > maxClockError, Fix: setClock,
		Cause: fmt.Sprintf("this machine's clock is %s %s the API server's", ahead.Abs(), direction),
	}
}

// isUnanswered is false of an error that the server sent.
func isUnanswered(err error) bool {
	_, unanswered := errors.AsType[*url.Error](err)
	return unanswered || errors.Is(err, context.DeadlineExceeded)
}

// explain words the failure of a request.
func explain(server string, err error) *problem {
	broken := func(reason, cause, fix string) *problem {
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err
		}
		return &problem{Reason: reason, Broken: true, Cause: fmt.Sprintf(cause+": %v", server, err), Fix: fix}
	}
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isInvalid && invalid.Reason == x509.Expired:
		return broken(reasonClockOff, "by this machine's clock, the certificate of the API server at %s is not valid", setClock+", or renew that certificate")
	case untrusted:
		return broken("ServerNotTrusted", "the cluster's CA does not vouch for the server at %s", "use an address that is in the API server's certificate, with no proxy that ends TLS")
	case errors.Is(err, apiserver.ErrPluginHangs):
		return broken("CredentialPluginHangs", "the node has no credential for the API server at %s", "end that program, and see why it hangs; the agent then runs it again")
	case isUnanswered(err):
		return broken("APIServerUnreachable", "cannot reach the API server at %s", "check that it runs, and the address, route and firewall")
	case apierrors.IsForbidden(err):
		return broken("CredentialRefused", "the API server at %s refuses the node's credential", "see that it has the Node authorizer, or give the node a credential with a node's rights")
	case apierrors.IsUnauthorized(err):
		return broken("CredentialRefused", "the API server at %s refuses the node's credential", `give the node a new one, or run "podherd leave"`)
	}
	return broken(reasonFailing, "the API server at %s answers with an error", "see its log")
}
