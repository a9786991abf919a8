package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"podherd/agent/internal/state/membership"
	"podherd/internal/apiserver"
)

const (
	rereadPeriod = 5 * time.Second
	// renewalTimeout leaves an admin time to approve a request by hand.
	renewalTimeout = 15 * time.Minute
)

// Config is the agent's flags that bear on a [Link].
type Config struct {
	Store                     membership.Store
	Kubeconfig, KubeletConfig string // paths, or ""
	// NodeName is "" unless a flag gives it.
	NodeName, Hostname string
	// Usable judges the cluster's KubeletConfiguration before that is saved.
	Usable func(membership.Settings) error
	// Addresses are the Node's as the cluster has them, and none until that is known.
	Addresses func() []v1.NodeAddress
	Logger    *slog.Logger
}

// Link is a Node's connection to its API server. It is safe for concurrent use.
type Link struct {
	Membership *membership.Membership
	Client     *apiserver.Client

	cfg        Config
	credential atomic.Pointer[credential]
	renewed    chan struct{}
	serving    *serving // nil without serverTLSBootstrap
	// replaced is what was wrong with a saved membership for which the kubeconfig stands in.
	replaced error
	// cutOff is set if the link was opened without a credential. It then makes no request.
	cutOff atomic.Pointer[problem]
	// The last failures, or nil.
	unreadable, unrenewed atomic.Pointer[error]
}

// Open returns nil on a machine that is no Node. It saves nothing, and does not need the API server.
// A Node whose files are damaged gets a link that is cut off, since its pods must go on.
func Open(cfg Config) (*Link, error) {
	m, damage := loadMembership(cfg.Store)
	wasNode := m != nil
	switch {
	case !wasNode && (damage != nil || cfg.Kubeconfig == ""):
		return nil, damage
	case !wasNode:
		m = &membership.Membership{}
	case damage == nil && m.Kubeconfig == "" && cfg.Kubeconfig != "":
		return nil, fmt.Errorf("this machine has joined the cluster at %s; drop --kubeconfig, or run \"podherd leave\"", m.Server)
	}
	m.Kubeconfig = cmp.Or(cfg.Kubeconfig, m.Kubeconfig) // a flag that is forgotten once must not end the cluster's pods
	l := &Link{Membership: m, cfg: cfg, renewed: make(chan struct{}, 1)}
	err := damage
	if damage == nil || m.Kubeconfig != "" { // a kubeconfig has all that a new membership needs
		l.replaced, err = damage, l.connect()
	}
	if err != nil && !wasNode {
		return nil, err
	} else if err != nil {
		if err := l.disconnect(err); err != nil {
			return nil, err
		}
	}
	owner := l.credential.Load().nodeName()
	if m.NodeName = cmp.Or(cfg.NodeName, owner, m.NodeName, cfg.Hostname); owner != "" && owner != m.NodeName {
		return nil, wrongName(owner, m.NodeName)
	}
	if err := l.chooseSettings(); err != nil {
		return nil, err
	}
	settings, err := m.Settings()
	if settings.ServerTLSBootstrap {
		l.serving = openServing(l)
	}
	return l, err
}

func (l *Link) connect() error {
	m := l.Membership
	c, err := loadCredential(l.cfg.Store, m)
	if err != nil {
		return err
	}
	if l.Client, err = apiserver.New(c.Config); err != nil {
		return fmt.Errorf("use %s: %w", cmp.Or(m.Kubeconfig, l.cfg.Store.ClientPath()), err)
	}
	m.Server, m.CA = c.Host, string(c.CAData)
	l.credential.Store(&c)
	return nil
}

func (l *Link) chooseSettings() error {
	cfg, m := l.cfg, l.Membership
	if cfg.KubeletConfig != "" {
		text, err := os.ReadFile(cfg.KubeletConfig)
		if m.KubeletConfig = string(text); err == nil {
			_, err = m.Settings()
		}
		if err != nil {
			return fmt.Errorf("--kubelet-config %s: %w", cfg.KubeletConfig, err)
		}
	} else if m.Kubeconfig != "" && (m.KubeletConfig == "" || l.SettingsLost()) { // so that the first pods need not start without the cluster's DNS
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if text, err := kubeletConfig(ctx, l.Client, l.cfg.Usable); err == nil { // else Run tries again
			m.KubeletConfig = text
		}
	}
	return nil
}

// Run keeps the certificates fresh until ctx ends. It calls reopen for a change that needs a new Link.
func (l *Link) Run(ctx context.Context, reopen func(why string)) {
	if l.cutOff.Load() != nil {
		l.awaitRepair(ctx, reopen)
		return
	} else if l.replaced != nil {
		l.cfg.Logger.Warn("making the node's membership anew from its kubeconfig", "reason", l.replaced)
	}
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { l.keepRenewing(ctx) })
	if l.serving != nil {
		loops.Go(func() { l.serving.run(ctx) })
	}
	if l.Membership.Kubeconfig != "" {
		l.save(*l.Membership)
		loops.Go(func() { l.learn(ctx, reopen) })
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.renewed:
		case <-time.After(rereadPeriod):
		}
		l.report(&l.unreadable, "cannot read the node's credential again; the last one stays in use", l.reread(reopen))
	}
}

func (l *Link) save(m membership.Membership) bool {
	if m.KubeletConfig == lostSettings { // or a cluster that has no kubelet-config would be left with them
		m.KubeletConfig = ""
	}
	err := l.cfg.Store.Save(m, nil)
	if err != nil {
		l.cfg.Logger.Warn("cannot save the cluster's settings", "reason", err)
	}
	return err == nil
}

// report logs only the first failure in a row.
func (l *Link) report(last *atomic.Pointer[error], message string, err error) {
	if err == nil {
		last.Store(nil)
	} else if last.Swap(&err) == nil {
		l.cfg.Logger.Warn(message, "reason", err)
	}
}

func (l *Link) reread(reopen func(why string)) error {
	next, err := loadCredential(l.cfg.Store, l.Membership)
	switch {
	case err != nil || next.equal(*l.credential.Load()):
		return err
	case next.nodeName() != "" && next.nodeName() != l.Membership.NodeName:
		return wrongName(next.nodeName(), l.Membership.NodeName)
	}
	if err := l.Client.Use(next.Config); err != nil { // also shows that a new Link would open
		return err
	}
	l.credential.Store(&next)
	if next.Host != l.Membership.Server || string(next.CAData) != l.Membership.CA {
		reopen("the kubeconfig has another server or CA")
	} else {
		l.cfg.Logger.Info("using a new credential for the cluster")
	}
	return nil
}

// learn asks the cluster, once that answers, what a join would have checked and saved.
func (l *Link) learn(ctx context.Context, reopen func(why string)) {
	// A new control plane gets its kubelet-config a little after its start, and some never do.
	delay := wait.Backoff{Duration: time.Second, Factor: 1.2, Steps: 100, Cap: 5 * time.Minute}.DelayFunc()
	for named := l.credential.Load().certificate != nil; ; {
		if !named {
			problem := l.checkUser(ctx)
			if named = problem == nil || problem.Reason == reasonWrongName; named && problem != nil {
				l.cfg.Logger.Error("the node cannot register", "reason", problem)
			}
		}
		if named && l.cfg.KubeletConfig != "" {
			return
		} else if named {
			var err error
			m := *l.Membership
			if m.KubeletConfig, err = kubeletConfig(ctx, l.Client, l.cfg.Usable); err == nil {
				if m.KubeletConfig != l.Membership.KubeletConfig && l.save(m) {
					reopen("the cluster's kubelet-config has changed")
				}
				return
			} else if _, answered := errors.AsType[*apierrors.StatusError](err); !answered && !isUnanswered(err) && ctx.Err() == nil {
				l.cfg.Logger.Warn("keeping the node's earlier settings", "reason", err)
				return
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay()):
		}
	}
}

// keepRenewing looks at the clock now and then, since that may be set, or the machine suspended.
func (l *Link) keepRenewing(ctx context.Context) {
	failures := 0
	for pause := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		c := l.credential.Load()
		if c.nodeName() == "" || time.Now().Before(renewalTime(c.certificate)) || time.Now().After(c.certificate.NotAfter) {
			pause = rereadPeriod
			l.unrenewed.Store(nil)
			continue
		}
		err := l.renew(ctx)
		if ctx.Err() != nil {
			return
		}
		l.report(&l.unrenewed, "cannot renew the node's certificate; that will be retried", err)
		if failures++; err == nil {
			failures = 1 // a short certificate is due at once, since its signer backdates it
		}
		pause = min(rereadPeriod<<min(failures, 6), max(rereadPeriod, time.Until(c.certificate.NotAfter)/2))
	}
}

func (l *Link) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, renewalTimeout)
	defer cancel()
	both, err := requestCertificate(ctx, l.Client, l.Membership.NodeName, func(note string) {
		l.cfg.Logger.Warn("the node's certificate is not renewed yet", "reason", note)
	})
	if err == nil && l.Membership.Kubeconfig != "" {
		err = l.credential.Load().checkRenewed(both)
	}
	if err == nil {
		err = l.cfg.Store.SaveClient(both)
	}
	if err == nil {
		select {
		case l.renewed <- struct{}{}:
		default:
		}
	}
	return err
}
