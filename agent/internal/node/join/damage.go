package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"podherd/agent/internal/state"
	"podherd/agent/internal/state/membership"
	"podherd/internal/apiserver"
)

// These stand in for what a damaged membership no longer says.
const (
	lostServer = "unknown"
	// The default thresholds could evict pods that the cluster's would not.
	lostSettings = "evictionHard: {} # the saved settings are lost"
)

// loadMembership returns both a membership and an error if the saved one is damaged: what is left of it, and why.
func loadMembership(store membership.Store) (*membership.Membership, error) {
	m, err := store.Load()
	switch {
	case errors.Is(err, state.ErrNewer), errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0: // the file may well be whole
		return nil, err
	case err != nil:
		m = &membership.Membership{Server: lostServer, KubeletConfig: lostSettings}
	case m == nil:
		return nil, nil
	default:
		if err = dropUnusable(m); err != nil {
			err = fmt.Errorf("read %s: %w", store.Path(), state.Corrupt(err))
		}
	}
	if m.NodeName == "" {
		c, _ := joinedCredential(store, m) // one that is damaged too has no name
		m.NodeName = c.nodeName()
	}
	return m, err
}

// dropUnusable returns one of the faults that it finds.
func dropUnusable(m *membership.Membership) (fault error) {
	if _, _, err := rest.DefaultServerUrlFor(&rest.Config{Host: m.Server}); err != nil || m.Server == "" {
		m.Server, fault = lostServer, errors.New("it has no server")
	}
	if _, err := cert.ParseCertsPEM([]byte(m.CA)); err != nil && m.Kubeconfig == "" {
		m.CA, fault = "", errors.New("it has no CA")
	}
	if _, err := m.Settings(); err != nil {
		m.KubeletConfig, fault = lostSettings, err
	}
	return fault
}

// SettingsLost reports that the running pods may have been made with other settings than the link's.
func (l *Link) SettingsLost() bool { return l.Membership.KubeletConfig == lostSettings }

// FormerName is the name under which this machine has joined, or "" if no file says.
func FormerName(store membership.Store) string {
	m, _ := loadMembership(store) // Join reports an error
	return cmp.Or(m, &membership.Membership{}).NodeName
}

// refusal fails every request, so that the rest of the agent acts as it does while the API server is away.
type refusal struct{ why error }

func (r refusal) RoundTrip(*http.Request) (*http.Response, error) { return nil, r.why }

func (l *Link) disconnect(why error) (err error) {
	l.credential.Store(&credential{})
	l.cutOff.Store(&problem{Reason: "CredentialUnreadable", Broken: true, Cause: "the node is cut off from its cluster: " + why.Error(), Fix: l.howToRepair()})
	l.Client, err = apiserver.New(&rest.Config{Host: l.Membership.Server, Transport: refusal{why}})
	return err
}

func (l *Link) howToRepair() string {
	if l.Membership.Kubeconfig != "" {
		return `put that file back, which restarts no pod, or drop --kubeconfig and run "podherd leave"`
	}
	return `put that file back or run "podherd join" with a new token, neither of which restarts a pod, or run "podherd leave"`
}

// awaitRepair asks for a new Link only once that would open, since a failure then would end the agent.
func (l *Link) awaitRepair(ctx context.Context, reopen func(why string)) {
	l.cfg.Logger.Error("running the pods without the cluster", "reason", l.cutOff.Load())
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rereadPeriod):
		}
		if l.isRepaired() {
			reopen("its files can be read again")
		}
	}
}

func (l *Link) isRepaired() bool {
	next, err := Open(l.cfg)
	if err != nil {
		if p, ok := errors.AsType[*problem](err); ok {
			l.cutOff.Store(p)
		} else {
			l.cutOff.Store(&problem{Reason: "CredentialUnreadable", Broken: true, Cause: err.Error(), Fix: "mend that before the agent's next start"})
		}
		return false
	} else if next == nil { // files that are being put back must not count as a leave
		return false
	}
	next.Client.Close()
	p := next.cutOff.Load()
	if p != nil {
		l.cutOff.Store(p)
	}
	return p == nil
}

// checkFiles finds damage that has not cut the node off yet.
func (l *Link) checkFiles() *problem {
	found := func(err error, fix string) *problem {
		return &problem{Reason: "CredentialUnreadable", Cause: "a file of the node's cannot be read again: " + err.Error(), Fix: fix}
	}
	if err := l.unreadable.Load(); err != nil {
		return found(*err, l.howToRepair())
	} else if l.Membership.Kubeconfig == "" {
		if _, err := loadMembership(l.cfg.Store); err != nil {
			return found(err, l.howToRepair())
		}
	} else if _, err := joinedCredential(l.cfg.Store, l.Membership); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return found(err, "put that file back, or remove it; the kubeconfig's own certificate is used in its place")
	}
	return nil
}
